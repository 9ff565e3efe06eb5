import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: What has to hold once a page has run.
ENDINGS = {"infinite-mixtures.md": "assert posterior.status == jb.Status.CONVERGED"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    program = "\n".join([*examples(page), ENDINGS.get(page.name, "")])
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run(path, tmp_path):
    command = [sys.executable, "-m", "jupyter", "execute", path]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs/reference.py"))["page"]()
    assert built == (ROOT / "docs/api.md").read_text(encoding="utf-8"), "run docs/reference.py"
