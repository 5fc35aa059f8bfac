"""A small library with a fault and a catalog of fixes for it: the mechanism, without the cost of importing torch."""

import json
import textwrap

from dtensor_fixes.patching.fingerprint import observe
from tests.programs import run_code

LIBRARY = {
    "toy/__init__.py": "__version__ = '1.0'",
    "toy/maths.py": """
        def double(x):
            return x + 2

        TABLE = {"double": double}

        class Ruler:
            scale = 1

            @staticmethod
            def half(x):
                return x // 3

            @classmethod
            def unit(cls):
                return cls.__name__
    """,
    "toy/user.py": "from toy.maths import double as twice",
}

RECORD = """
from dtensor_fixes.patching.record import Wrap, Fix, Releases, Replace
FIX = Fix(id={id!r}, symptom="", cause="", change="", library="toy", affected=Releases("1.0"), {fields})
"""

FIXES = {
    "arithmetic": (
        """patches=(Replace("toy.maths:double", by="double", tables="tables"),
                    Wrap("toy.maths:Ruler.half", by="halving", reads=("toy.maths:Ruler.scale",)),
                    Replace("toy.maths:Ruler.unit", by="unit"))""",
        """
        import os
        import sys

        def double(x):
            return x * 2

        def halving(original):
            if os.environ.get("BREAK_HALFWAY"):
                raise OSError("no halves today")
            return lambda x: x // 2

        def unit(cls):
            return cls.__name__.lower()

        def tables():
            return [sys.modules["toy.maths"].TABLE]
        """,
    ),
    "negate": (
        """patches=(Wrap("toy.maths:double", by="negating"),), requires=("arithmetic",)""",
        """
        def negating(original):
            return lambda x: -original(x)
        """,
    ),
}

PRELUDE = """
import sys
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.patcher import Patcher
from dtensor_fixes.patching.settings import Settings

catalog = Catalog("toy_fixes")

def start(**settings):
    global patcher
    patcher = Patcher(catalog)
    patcher.start(Settings(**settings))

def states():
    return [status.state for status in patcher.status()]

def answers():
    import toy.maths, toy.user
    maths = toy.maths
    return maths.double(5), toy.user.twice(5), maths.TABLE["double"](5), maths.Ruler().half(12), maths.Ruler.unit()

STOCK, PATCHED = (7, 7, 7, 4, "Ruler"), (-10, -10, -10, 6, "ruler")
"""


class Toy:
    def __init__(self, root):
        self.root = root
        for name, text in {**LIBRARY, "toy_fixes/__init__.py": "", "toy_fixes/area/__init__.py": ""}.items():
            self.write(name, text)
        targets = ["toy.maths:double", "toy.maths:Ruler.half", "toy.maths:Ruler.unit"]
        known = {}
        for target in targets:
            seen = observe(str(root), target, {})
            known[target] = {seen.fingerprint: {"signature": seen.signature, "releases": ["1.0"], "files": []}}
        self.write("fingerprints/toy.json", json.dumps(known))
        for name, (fields, code) in FIXES.items():
            self.write(f"toy_fixes/area/{name}/__init__.py", RECORD.format(id=name, fields=fields))
            self.write(f"toy_fixes/area/{name}/patch.py", code)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def run(self, code, **options):
        return run_code(PRELUDE, code, path=[self.root], **options)
