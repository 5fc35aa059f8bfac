import re

import pytest

from dtensor_fixes.reproducers.harness import isolated
from tests.programs import REPOSITORY, run

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", (REPOSITORY / page).read_text(), flags=re.M | re.S)


def test_the_tables_match_the_records():
    run("-m", "scripts.fixes_table", "--check", cwd=REPOSITORY)


@pytest.mark.parametrize("page", ["README.md", "docs/use.md"])
@isolated(gloo=1)
def test_the_snippets_run(page):
    assert snippets(page)
    for snippet in snippets(page):
        exec(snippet, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_the_training_example_under_torchrun(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "6"]
    job = ["-m", "dtensor_fixes", "run", REPOSITORY / "examples/fsdp_tp_training.py", tmp_path]
    assert "every row in its place" in run(*torchrun, *job, GLOO_SOCKET_IFNAME="lo").stdout
