"""Edits of a toy library, applied by the real patcher."""

import textwrap

import pytest

from tests.patching.toy import RECORD

SHAPES = '''
    import functools

    any = "not the builtin"

    def logged(function):
        def wrapper(*args):
            return function(*args)
        return wrapper

    @logged
    def area(width, height):
        """In square metres."""
        if width < 0:
            raise ValueError("negative")
        total = width + height
        return round(total, ndigits=0)

    class Base:
        def name(self):
            return "base"

    class Square(Base):
        __side = 3

        @functools.cache
        def name(self):
            label = super().name()
            return f"{label} of {Square.__side}"

    def factorial(n):
        return n * factorial(n - 1) if n else 0

    def perimeter(sides):
        length = 0
        for side in sides:
            length += side
        return length
'''
FIXES = {
    "product": (
        'Edit("toy.shapes:area", "multiply", replace=assignment_to("total")),'
        'Edit("toy.shapes:Square.name", "own_label", replace=assignment_to("label")),'
        'Edit("toy.shapes:factorial", "at_least_one", replace=value_of(return_of()))',
        """
        FACTOR = 1

        def multiply(width, height):
            total = FACTOR * width * height if any([width]) else 0

        def own_label():
            label = "square"

        def at_least_one(original):
            return original or 1
        """,
    ),
    "rounding": (
        'Edit("toy.shapes:area", "one_more", replace=argument_of(call_of("round"), "ndigits")),'
        'Edit("toy.shapes:area", "only_if_small", replace=raise_of(inside=branch_on("width"))),'
        'Edit("toy.shapes:area", "refuse_huge", before=START),'
        'Edit("toy.shapes:perimeter", "skip_negative", before=assignment_to("length", using="side"))',
        """
        def one_more(original):
            return original + 1

        def only_if_small(original, width):
            if width < -5:
                original()

        def refuse_huge(height):
            if height > 100:
                raise OverflowError("too high")

        def skip_negative(next_iteration, side):
            if (lambda length: length < 0)(side):  # the target has a `length` too
                next_iteration()
        """,
    ),
}


@pytest.fixture
def shapes(toy):
    toy.write("toy/shapes.py", SHAPES)
    for name, (patches, code) in FIXES.items():
        imports = "from dtensor_fixes.patching.anchors import *\nfrom dtensor_fixes.patching.record import Edit\n"
        toy.write(f"toy_fixes/area/{name}/__init__.py", imports + RECORD.format(id=name, fields=f"patches=({patches})"))
        toy.write(f"toy_fixes/area/{name}/patch.py", code)
    return toy


def test_edits_compose_and_come_out_alone_through_references_taken_before(shapes):
    shapes.run("""
        from toy.shapes import Square, area, factorial
        saved = [area]
        start()
        assert (saved[0](1.5, 2.5), area(-1, 2), Square().name(), factorial(3)) == (3.8, -2, "square of 3", 6)
        assert factorial.__code__.co_freevars == ()
        patcher.revert([catalog.find("product")])
        assert (area(1.5, 2.3), Square().name(), factorial(3)) == (3.8, "base of 3", 0)
        patcher.revert([catalog.find("rounding")])
        patcher.apply([catalog.find("product")])
        assert area(1.5, 2.5) == 4
    """)


def test_an_edit_can_continue_the_loop_that_it_goes_into(shapes):
    shapes.run("""
        from toy.shapes import perimeter
        start()
        assert perimeter([1, -2, 3]) == 4
    """)


def test_a_traceback_shows_true_lines(shapes):
    result = shapes.run("""
        import traceback, toy.shapes
        start()
        for arguments in [(-9, 1), (1, 101)]:
            try:
                toy.shapes.area(*arguments)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                print(frame.filename == toy.shapes.__file__, frame.name, frame.line)
                lines = open(frame.filename).readlines()
                assert frame.lineno > len(lines) or lines[frame.lineno - 1].strip() == frame.line
    """)
    assert result.stdout == textwrap.dedent("""\
        True area raise ValueError("negative")
        True area raise OverflowError("too high")  # rounding
    """)


@pytest.mark.parametrize(
    "old, new, reason",
    [
        ("total = width + height", "total = height + width + 0", "matched by signature"),
        (
            "total = width + height",
            "total = width; total += height",
            "area has 2 places that fit `assignment to total`",
        ),
        ("total", "size", "area has no places that fit `assignment to total`"),
        ("height", "depth", "area has no variable height"),
    ],
)
def test_on_unknown_source_the_anchor_decides(shapes, old, new, reason):
    shapes.edit("toy/shapes.py", old, new)
    result = shapes.run("""
        import toy.shapes
        start()
        [status] = [status for status in patcher.status() if status.id == "product"]
        print(status.reason)
        assert (toy.shapes.factorial(3) == 6) == (status.state == "applied")
    """)
    assert result.stdout.startswith(reason)


def test_a_reload_is_edited_again_and_a_replacement_is_noticed(shapes):
    shapes.run("""
        import importlib, toy.shapes
        start()
        assert importlib.reload(toy.shapes).factorial(3) == 6
        toy.shapes.factorial = lambda n: 1
        [status] = [status for status in patcher.status() if status.id == "product"]
        assert status.state == "unrecognized" and "another library has replaced toy.shapes:factorial" in status.reason
    """)


def test_code_that_another_library_has_rewritten_is_left_alone(shapes):
    shapes.run("""
        import toy.shapes
        exec("def perimeter(sides): return 'theirs'", vars(toy.shapes))
        start()
        states = {status.id: status.state for status in patcher.status()}
        assert (states["rounding"], states["product"]) == ("unrecognized", "applied")
        assert toy.shapes.perimeter([]) == "theirs"
        toy.shapes.factorial.__code__ = (lambda n: "theirs").__code__
        patcher.revert([catalog.find("product")])
        assert (toy.shapes.factorial(3), toy.shapes.Square().name()) == ("theirs", "base of 3")
    """)


def test_the_edits_of_a_fix_land_in_one_swap(shapes):
    shapes.run("""
        import sys, toy.shapes
        start()
        patcher.revert([catalog.find("rounding")])
        swapped = []
        sys.addaudithook(lambda event, args: event == "object.__setattr__" and swapped.append(args[:2]))
        patcher.apply([catalog.find("rounding")])
        assert [function.__name__ for function, name in swapped if name == "__code__"] == ["area", "perimeter"]
    """)


def test_a_forced_edit_must_still_fit(shapes):
    shapes.edit("toy/shapes.py", "height", "depth")
    result = shapes.run("""
        import toy.shapes
        start(forced={"product"})
        [status] = [status for status in patcher.status() if status.id == "product"]
        print(status.state, status.reason)
    """)
    assert result.stdout == "unrecognized area has no variable height\n"


def test_a_function_that_two_fixes_edit_is_swapped_once(shapes):
    shapes.run("""
        import sys, toy.shapes
        swapped = []
        sys.addaudithook(lambda event, args: event == "object.__setattr__" and swapped.append(args[:2]))
        start()
        assert swapped.count((toy.shapes.area.__closure__[0].cell_contents, "__code__")) == 1
    """)


@pytest.mark.parametrize(
    "broken, statement, working",
    [("product", "total = FACTOR", "rounding"), ("rounding", "raise OverflowError", "product")],
)
def test_an_edit_that_does_not_compile_takes_out_its_own_fix_only(shapes, broken, statement, working):
    shapes.edit(f"toy_fixes/area/{broken}/patch.py", statement, f"global nothing; {statement}")
    shapes.run(f"""
        import toy.shapes, toy_fixes.area.{broken}.patch as patch
        text = open(patch.__file__).read()
        open(patch.__file__, "w").write(text.replace("global nothing", "nonlocal nothing"))
        start()
        statuses = {{status.id: status for status in patcher.status()}}
        assert statuses["{working}"].state == "applied" and "SyntaxError" in statuses["{broken}"].reason
        is_in_force = {{"product": toy.shapes.factorial(3) == 6, "rounding": toy.shapes.perimeter([1, -2]) == 1}}
        assert is_in_force == {{"{working}": True, "{broken}": False}}
    """)
