"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import ast
import doctest
import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PUBLIC_MODULES = [
    "jwerm",
    "jwerm.models",
    "jwerm.report",
    "jwerm.simulate",
    "jwerm.theory",
    "jwerm.transfer",
]
LONG_RUNNING_PAGES = {DOCS / "guide/jax.md"}
RELEASED_EXAMPLES = tomllib.loads((ROOT / "tests/fixtures/released-manual.toml").read_text("utf-8"))
SLOW_RELEASED_PAGES = {
    "choosing",
    "networks",
    "report",
    "rolling",
    "simulate",
    "transfer",
    "weights",
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """The anchors that a code host makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.optimised) if page in LONG_RUNNING_PAGES else page
        for page in filter(examples_of, PAGES)
    ],
    ids=name_of,
)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some examples write files.
    examples = doctest.DocTestParser().get_doctest(examples_of(page), {}, page.name, str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.DocTestRunner(optionflags=flags).run(examples)
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_the_links_of_a_page(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"[\w/-]+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE)
    assert sorted(DOCS / path for path in listed) == sorted(DOCS.rglob("*.md"))


def test_the_api_reference_lists_every_public_name():
    public = {
        f"{module}.{name}" for module in PUBLIC_MODULES for name in import_module(module).__all__
    }
    listed = set(re.findall(r"jwerm(?:\.\w+)+", prose_of(DOCS / "reference/api.md")))
    assert listed == public - set(PUBLIC_MODULES)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.exhaustive) if page in SLOW_RELEASED_PAGES else page
        for page in RELEASED_EXAMPLES
    ],
)
def test_the_examples_of_the_released_manual_still_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for statement in ast.parse(RELEASED_EXAMPLES[page]).body:
        # As at a prompt, the value of an expression is printed, so its repr runs too.
        exec(compile(ast.Interactive([statement]), f"<{page}>", "single"), variables)
