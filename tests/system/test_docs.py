"""The manual and the examples say what the code does."""

import linecache
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_code_in_a_page_runs(page):
    namespace = {"__name__": "manual"}
    for i, block in enumerate(BLOCK.findall(page.read_text())):
        name = f"<{page.name} {i}>"
        linecache.cache[name] = len(block), None, block.splitlines(True), name  # as in a notebook
        exec(compile(block, name, "exec"), namespace)


def test_the_list_of_functions_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "list_functions.py"))
    assert (ROOT / "docs" / "functions.md").read_text() == script["page"](), "run `make docs`"
    assert (
        sum(len(names) for section, names in script["listed"]().items() if "numpy" in section)
        >= 250
    )


def test_the_demo_learns_the_digits(capsys, monkeypatch):
    pytest.importorskip("sklearn")
    pytest.importorskip("tqdm")
    monkeypatch.setattr("sys.argv", ["digits.py"])
    runpy.run_path(str(ROOT / "examples" / "digits.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "Device: " in output
    assert float(re.search(r"images: ([\d.]+)%", output)[1]) >= 95
