"""The examples run, and every Python block of a page runs after the ones above it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def code_of(page):
    return "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))


def run(script, folder):
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if code_of(page)])
def test_the_code_of_a_page_runs(name, tmp_path):
    (tmp_path / "page.py").write_text(code_of(PAGES[name]), encoding="utf-8")
    run("page.py", tmp_path)


@pytest.mark.parametrize("name", PAGES)
def test_the_links_of_a_page_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[name].read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_catalogue_page_lists_every_loss():
    from symloss import catalog

    text = PAGES["catalogue.md"].read_text(encoding="utf-8")
    assert [name for name in catalog.__all__ if f"`{name}`" not in text] == []


def test_the_logistic_regression_example_gives_the_published_fit(tmp_path):
    output = run(ROOT / "docs/examples/logistic_regression.py", tmp_path)
    for figure in ("-13.02135", "2.82611", "0.09516", "2.37869", "-12.88963"):
        assert figure in output


def test_the_softmax_example_learns_the_digits(tmp_path):
    output = run(ROOT / "docs/examples/softmax_classifier.py", tmp_path)
    assert float(re.search(r"accuracy (\S+)", output)[1]) > 0.95
