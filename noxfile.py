"""The release matrix. `nox` runs the test suite on every supported torch; `nox --list` shows the rest."""

import tempfile
from pathlib import Path

import nox

# The newest patch release of each minor release. Earlier patch releases are only fingerprinted.
TORCH_RELEASES = ["2.9.1", "2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"]
JOB_RELEASES = ["2.11.0", "2.16.0"]
VLLM_RELEASES = ["0.17.1", "0.35.0", "0.36.0"]
NEWEST_TORCH = TORCH_RELEASES[-1]
LOAD_VLLM_PLUGIN = """
import importlib.metadata, sys
[plugin] = importlib.metadata.entry_points(group="vllm.general_plugins", name="dtensor_fixes")
plugin.load()()
assert "dtensor_fixes.vllm_plugin" in sys.modules and "dtensor_fixes" not in sys.modules
"""

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["tests"]


def install(session: nox.Session, *requirements: str) -> None:
    # Inductor imports setuptools, which torch before 2.11 does not declare on every Python.
    session.install("-e", ".[test]", "setuptools", *requirements)


def pytest(session: nox.Session, *arguments: str) -> None:
    # uv installs no bytecode. Were none written either, each of the suite's many processes would compile torch.
    session.run("pytest", *(session.posargs or arguments), env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
@nox.parametrize("torch", TORCH_RELEASES, ids=TORCH_RELEASES)
def tests(session: nox.Session, torch: str) -> None:
    """The test suite on one torch release."""
    install(session, f"torch=={torch}", *(["structured-data-models==0.2.1"] if torch == "2.14.1" else []))
    pytest(session)


@nox.session
@nox.parametrize("torch", TORCH_RELEASES, ids=TORCH_RELEASES)
def forgotten(session: nox.Session, torch: str) -> None:
    """One release without its fingerprints, as a stand-in for a nightly."""
    install(session, f"torch=={torch}")
    share = "0.9" if torch == NEWEST_TORCH else "0"
    session.run("python", "-m", "scripts.forget_release", "--at-least", share, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
@nox.parametrize("torch", JOB_RELEASES, ids=JOB_RELEASES)
def jobs(session: nox.Session, torch: str) -> None:
    """Drawn training jobs, stock against patched. Arguments go to `scripts.jobs run`."""
    install(session, f"torch=={torch}")
    with tempfile.TemporaryDirectory() as folder:
        stock, patched = f"{folder}/stock.jsonl", f"{folder}/patched.jsonl"
        session.env["PYTHONDONTWRITEBYTECODE"] = None
        command = ("python", "-m", "scripts.jobs")
        session.run(
            *command, "run", stock, "--stock", "--record", "--no-shrink", *session.posargs, success_codes=[0, 1]
        )
        session.run(*command, "run", patched, "--record", *session.posargs)
        session.run(*command, "compare", stock, patched)


@nox.session
@nox.parametrize("torch", TORCH_RELEASES, ids=TORCH_RELEASES)
def op_db(session: nox.Session, torch: str) -> None:
    """All of torch's operator samples, stock against patched. Arguments go to `scripts.op_db`."""
    install(session, f"torch=={torch}")
    with tempfile.TemporaryDirectory() as folder:
        stock, patched = f"{folder}/stock.jsonl", f"{folder}/patched.jsonl"
        session.env["PYTHONDONTWRITEBYTECODE"] = None
        session.run("python", "-m", "scripts.op_db", stock, "--stock", *session.posargs, success_codes=[0, 1])
        session.run("python", "-m", "scripts.op_db", patched, *session.posargs)
        session.run("python", "-m", "scripts.sweep", "compare", stock, patched)


@nox.session
@nox.parametrize("python,torch", [("3.10", "2.12.1"), ("3.15", NEWEST_TORCH)], ids=["oldest", "newest"])
def pythons(session: nox.Session, torch: str) -> None:
    """The test suite on the oldest and the newest Python, where the fingerprints must be the same."""
    install(session, f"torch=={torch}")
    pytest(session)


@nox.session
@nox.parametrize("version", VLLM_RELEASES, ids=VLLM_RELEASES)
def vllm(session: nox.Session, version: str) -> None:
    """Piecewise compilation through real vLLM, and on the newest its engine. Each environment takes about 9 GB."""
    install(session, f"vllm=={version}")
    pytest(session, "tests/integration", "tests/test_reproducers.py", "-k", "vllm or transformers")


@nox.session
def torchtitan(session: nox.Session) -> None:
    """Training under torchtitan's own Trainer, stock and patched."""
    install(session, f"torch=={NEWEST_TORCH}", "torchtitan==0.4.0", "torch_checkpointing==0.1.1", "tokenizers<0.23")
    pytest(
        session,
        "tests/integration",
        "tests/fixes/libraries",
        "tests/test_reproducers.py",
        "-k",
        "torchtitan or resharding",
    )


@nox.session
@nox.parametrize("torch", JOB_RELEASES, ids=JOB_RELEASES)
def transformers(session: nox.Session, torch: str) -> None:
    """Transformers' own TP and FSDP2, and LoRA, against one device."""
    install(session, f"torch=={torch}", "transformers==5.27.1", "peft==0.22.0")
    pytest(session, "tests/integration", "-k", "transformers")


@nox.session(reuse_venv=False)
@nox.parametrize("source", ["wheel", "sdist", "git"], ids=["wheel", "sdist", "git"])
def installed(session: nox.Session, source: str) -> None:
    """`check` and vLLM's entry point, outside the checkout and with only the run-time dependencies."""
    folder = Path(session.create_tmp()).resolve()
    if source == "git":
        package = f"dtensor-fixes @ git+{Path.cwd().as_uri()}"
    else:
        session.run_install("uv", "build", "--quiet", "--out-dir", str(folder), external=True)
        package = str(max(folder.glob("*.whl" if source == "wheel" else "*.tar.gz")))
    session.install(package, f"torch=={NEWEST_TORCH}")
    session.chdir(folder)
    session.run("python", "-c", LOAD_VLLM_PLUGIN)
    session.run("dtensor-fixes", "check", *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session(reuse_venv=False)
def upgrade(session: nox.Session) -> None:
    """Fingerprints a new release and reports on each fix: `nox -s upgrade -- torch==2.17.0`."""
    if len(session.posargs) != 1 or "==" not in session.posargs[0]:
        session.error("name one release, as in `nox -s upgrade -- torch==2.17.0`")
    install(session, session.posargs[0])
    library = session.posargs[0].partition("==")[0]
    script = "python", "scripts/fingerprints.py"
    # The release before it is needed only for its source, to show upstream's diff.
    previous = str(session.run(*script, "--previous", session.posargs[0], silent=True)).strip()
    folder = session.create_tmp()
    session.install("--no-deps", "--target", folder, f"{library}=={previous}")
    arguments = "--library", library, "--from", session.virtualenv.location, folder
    session.run(*script, *arguments, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, mypy on the source."""
    session.install("ruff==0.17.8", "mypy==2.5.0", "nox")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
