import itertools

import pytest

from tests.programs import our_messages

STEPS = {"start": "start()", "target": "import toy.maths", "alias": "import toy.user", "revert": "revert_all()"}


@pytest.mark.parametrize(
    "order", [o for o in itertools.permutations(STEPS) if o.index("start") < o.index("revert")], ids="-".join
)
def test_every_order_of_import_patch_and_revert(toy, order):
    steps = "; ".join(STEPS[step] for step in order)
    result = toy.run(f"""
        revert_all = lambda: patcher.revert(catalog)
        {steps}
        assert (answers(), states()) == (STOCK, ["disabled"] * 2)
        patcher.apply(catalog)
        assert (answers(), states()) == (PATCHED, ["applied"] * 2)
    """)
    assert result.stdout == result.stderr == ""


def test_a_fix_waits_for_its_target_even_after_a_mere_find_spec(toy):
    toy.run("""
        import importlib.machinery, importlib.util
        start()
        assert states() == ["pending"] * 2 and "toy" not in sys.modules
        importlib.util.find_spec("toy.maths")
        assert states() == ["pending"] * 2
        assert answers() == PATCHED
        assert type(sys.modules["toy.maths"].__loader__) is importlib.machinery.SourceFileLoader
    """)


def test_revert_restores_the_very_same_objects(toy):
    toy.run("""
        import toy.maths, toy.user
        holders = lambda: list(map(dict, [vars(toy.maths), vars(toy.maths.Ruler), vars(toy.user), toy.maths.TABLE]))
        before = holders()
        start()
        assert holders() != before
        patcher.apply(catalog)
        patcher.revert(catalog)
        patcher.revert(catalog)
        assert holders() == before
    """)


def test_a_function_that_was_saved_rather_than_imported_stays_as_it_is(toy):
    toy.run("""
        from toy.maths import Ruler, double, double as renamed
        import toy.maths
        saved, half = toy.maths.double, Ruler.half
        start()
        assert (double(5), renamed(5), saved(5), half(12)) == (-10, -10, 7, 4)
    """)


def test_a_fix_follows_the_one_that_it_requires(toy):
    toy.run("""
        start()
        were_on = patcher.revert([catalog.find("arithmetic")])
        assert answers() == STOCK
        assert patcher.status()[1].reason == "it requires arithmetic, which is disabled"
        patcher.resume(were_on)
        patcher.revert([catalog.find("negate")])
        assert answers()[0] == 10
        patcher.revert(catalog)
        patcher.apply([catalog.find("negate")])
        assert answers() == PATCHED
    """)


def test_comments_docstrings_and_layout_do_not_matter(toy):
    toy.edit("toy/maths.py", "    return x + 2", '    """Twice."""\n    return (  # or so\n        x + 2\n    )')
    toy.run("start(); assert answers() == PATCHED")


def test_a_wrapper_applies_to_unknown_source_and_says_so(toy):
    toy.edit("toy/maths.py", "x // 3", "x // 6")
    result = toy.run(
        "start(); assert answers() == PATCHED; print(*(each.reason for each in patcher.status()), sep='|')"
    )
    assert [reason.partition(":")[0] for reason in result.stdout.split("|")] == [
        "matched by signature",
        "matched by source",
    ]
    assert result.stderr == ""


@pytest.mark.parametrize(
    "edits, reason",
    [
        ([("x + 2", "2 + x")], "the source of double is not that of a known release"),
        ([("half(x)", "half(x, exact=False)")], "the signature of Ruler.half has changed"),
        ([("x // 3", "(x + 0) // 3"), ("scale =", "zoom =")], "Ruler.scale is missing"),
    ],
    ids=["replaced", "signature", "structure"],
)
def test_source_that_a_patch_cannot_rely_on_is_left_alone_with_one_warning(toy, edits, reason):
    for old, new in edits:
        toy.edit("toy/maths.py", old, new)
    result = toy.run("start(); assert answers() == STOCK and states() == states() == ['unrecognized'] * 2")
    [warning] = our_messages(result)
    assert f"arithmetic: {reason}" in warning and "dtensor-fixes check" in warning


def test_unknown_source_can_be_forced_or_made_an_error(toy):
    toy.edit("toy/maths.py", "x + 2", "2 + x")
    toy.run("start(forced={'arithmetic'}); assert answers() == PATCHED")
    assert "PatchError: not in force: arithmetic" in toy.run("start(strict=True); answers()", status=1).stderr


def test_a_missing_module_is_reported_when_its_package_is_imported(toy):
    (toy.root / "toy/maths.py").unlink()
    [warning] = our_messages(toy.run("start(); import toy"))
    assert "double is missing" in warning


@pytest.mark.parametrize("rank, count", [("0", 1), ("3", 0)])
def test_only_rank_zero_warns(toy, rank, count):
    toy.edit("toy/maths.py", "x + 2", "2 + x")
    assert len(our_messages(toy.run("start(); answers()", RANK=rank))) == count


def test_each_fix_logs_what_it_patched(toy):
    result = toy.run("import logging; logging.basicConfig(level='INFO'); start(); answers(); states()")
    assert result.stderr.splitlines() == [
        "INFO:dtensor_fixes:arithmetic: matched by source: replaced toy.maths:double, wrapped toy.maths:Ruler.half, "
        "replaced toy.maths:Ruler.unit",
        "INFO:dtensor_fixes:negate: matched by source: wrapped toy.maths:double",
    ]


def test_a_fix_that_raises_half_way_leaves_nothing(toy):
    result = toy.run(
        """
        import os
        start()
        assert answers() == STOCK and not hasattr(sys.modules["toy.maths"].double, "__wrapped__")
        assert states() == ["unrecognized"] * 2
        del os.environ["BREAK_HALFWAY"]
        patcher.apply(catalog)
        assert answers() == PATCHED
        """,
        BREAK_HALFWAY="1",
    )
    [warning] = our_messages(result)
    assert "OSError: no halves today" in warning


def test_a_fix_whose_code_does_not_import_leaves_nothing(toy):
    toy.edit("toy_fixes/area/arithmetic/patch.py", "import os", "import moved_upstream")
    [warning] = our_messages(toy.run("start(); assert answers() == STOCK"))
    assert "moved_upstream" in warning


@pytest.mark.parametrize(
    "wrap",
    [
        "ours = toy.maths.double; toy.maths.double = lambda x: ours(x) + 100",
        "toy.maths.double = (lambda ours: lambda x: ours(x) + 100)(toy.maths.double)",
        "from toy.maths import double as ours; toy.maths.double = lambda x: ours(x) + 100",
    ],
    ids=["global", "closure", "alias"],
)
def test_a_later_wrapper_survives_and_follows_revert_and_apply(toy, wrap):
    toy.run(f"""
        start()
        import toy.maths
        {wrap}
        theirs = toy.maths.double
        assert "has since wrapped" in patcher.status()[0].reason
        patcher.revert(catalog)
        assert toy.maths.double is theirs and theirs(5) == 107
        patcher.apply(catalog)
        assert toy.maths.double is theirs and theirs(5) == 90 and states() == ["applied"] * 2
    """)


def test_a_reload_is_patched_again_and_old_classes_stay_patched(toy):
    result = toy.run("""
        import importlib
        start()
        import toy.maths, toy.user
        old = toy.maths.Ruler
        importlib.reload(toy.maths)
        assert toy.maths.Ruler is not old
        assert (answers(), old.half(12), states()) == (PATCHED, 6, ["applied"] * 2)
        patcher.revert(catalog)
        assert (answers(), old.half(12)) == (STOCK, 4)
    """)
    [message] = our_messages(result)
    assert "toy.maths was reloaded" in message


def test_a_stock_function_that_is_put_back_is_patched_again(toy):
    result = toy.run("""
        import toy.maths
        saved = toy.maths.double
        start()
        toy.maths.double = saved
        assert (states(), answers()) == (["applied"] * 2, PATCHED)
    """)
    assert len(our_messages(result)) == 1


def test_a_later_replacement_is_reported_even_if_it_borrows_our_name(toy):
    toy.run("""
        import functools, toy.maths
        start()
        toy.maths.double = functools.wraps(toy.maths.double)(lambda x: 0)
        assert states() == ["unrecognized"] * 2
    """)


def test_a_table_that_holds_someone_elses_function(toy):
    result = toy.run("import toy.maths; toy.maths.TABLE['double'] = abs; start(); assert answers()[0] == 7")
    [warning] = our_messages(result)
    assert "another function is registered" in warning


def test_caches_that_cannot_be_cleared_leave_stock_in_force(toy):
    result = toy.run("""
        import types
        sys.modules["torch._ops"] = types.SimpleNamespace(cached_ops=[object()])
        start()
        assert (answers(), states()) == (STOCK, ["unrecognized"] * 2)
    """)
    [warning] = our_messages(result)
    assert "_dispatch_cache" in warning


def test_starting_while_another_thread_imports_the_target(toy):
    toy.edit("toy/maths.py", "TABLE =", "import __main__, time; __main__.begun.set(); time.sleep(0.2)\nTABLE =")
    toy.run("""
        import threading
        begun = threading.Event()
        threading.Thread(target=__import__, args=["toy.maths"]).start()
        begun.wait()
        start()
        assert answers() == PATCHED
    """)


def test_forking_while_other_threads_apply_and_revert(toy):
    toy.run("""
        import os, threading
        start()
        answers()
        done = threading.Event()
        def toggle():
            while not done.is_set():
                patcher.resume(patcher.revert(catalog))
        threads = [threading.Thread(target=toggle) for _ in range(3)]
        for thread in threads:
            thread.start()
        for _ in range(10):
            if os.fork() == 0:
                whole = answers() in (STOCK, PATCHED)
                patcher.apply(catalog)
                os._exit(not (whole and answers() == PATCHED))
            assert os.wait()[1] == 0
        done.set()
        for thread in threads:
            thread.join()
        assert answers() == PATCHED
    """)
