"""Docstring examples and the manual's code run, and the reference leaves nothing out."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

import daskforest
import daskforest.export
import daskforest.inspection

ROOT = Path(__file__).parents[2]
PACKAGE = Path(daskforest.__file__).parent
PUBLIC = {
    name: getattr(module, name)
    for module in (daskforest, daskforest.inspection, daskforest.export)
    for name in module.__all__
}
ESTIMATORS = [found for found in PUBLIC.values() if hasattr(found, "fit")]
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    results = doctest.testmod(import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_are_documented(name):
    assert re.search(rf"`{name}\b", (ROOT / "docs/api.md").read_text("utf-8"))
    text = inspect.getdoc(PUBLIC[name])
    assert text
    if inspect.isfunction(PUBLIC[name]) or PUBLIC[name] in ESTIMATORS:
        assert ">>> " in text


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_reference_has_every_parameter_and_method(estimator):
    members = {
        name
        for kind in estimator.__mro__
        if kind.__module__.startswith("daskforest")
        for name in vars(kind)
        if not re.match("_|set_.*_request|cost_complexity_pruning_path", name)
    }
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text("utf-8")))
    assert not (members | estimator().get_params().keys()) - listed


@pytest.mark.parametrize("page", ["scikit-learn.md", "export.md"])
def test_the_code_on_a_page_runs(page):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {"__name__": "page"})


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
