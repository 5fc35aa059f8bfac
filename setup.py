import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="dtensor-fixes",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "dtensor_fixes" / "__init__.py").read_text())[0],
    description="Repairs DTensor placement logic, meta kernels and FX graph partitioning in the running process",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10",
    install_requires=["torch>=2.9"],
    extras_require={"test": ["pytest", "hypothesis", "expecttest", "numpy", "ruff", "safetensors"]},
    packages=find_packages(include=["dtensor_fixes*", "fx_partition*", "meta_overrides*"]),
    py_modules=["dtensor_fixes_vllm"],
    package_data={"": ["py.typed", "fingerprints/*.json"]},
    zip_safe=False,
    entry_points={
        "console_scripts": ["dtensor-fixes = dtensor_fixes.cli:main"],
        "vllm.general_plugins": ["dtensor_fixes = dtensor_fixes_vllm:register"],
    },
)
