"""The manual's examples run, and imports go one way."""

import ast
import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    ["buffers", "overlap"],
    [
        "errors",
        "room",
        "atomic",
        "arrays",
        "checks",
        "durations",
        "ragged",
        "progress",
        "text",
        "weighted_pipeline",
        "worker",
    ],
    ["spill", "spill_arrow", "datasets"],
    ["weights", "losses", "risk"],
    ["engines"],
    ["models"],
    ["selection"],
    ["features", "plots"],
    ["backtesting"],
    ["production"],
    ["theory", "transfer"],
    ["simulate"],
    ["tables", "report", "cli", "__init__", "__main__"],
]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_the_examples_of_a_page(page):
    source = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.DocTestRunner(optionflags=flags).run(examples)
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == page, "run ./run python docs/api.py"


def test_imports_run_one_way():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "jwerm").rglob("*.py"):
        own = depth[path.relative_to(ROOT / "jwerm").parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jwerm":
                parts = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert all(depth.get(part, len(LAYERS) - 1) <= own for part in parts), path
