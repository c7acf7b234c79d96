import base64
import io
import re
import xml.etree.ElementTree
from html.parser import HTMLParser
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from daskforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    inspection,
)
from tests.support import make_frame

pytestmark = pytest.mark.usefixtures("figures")

X, QUANTITY, LABELS = make_frame(300)
HOSTILE = '<script>$\\x{$"\x1b[2J'


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def hostile():
    frame = X[["c", "few"]].assign(few=HOSTILE + X.few).add_prefix(HOSTILE)
    frame.index = HOSTILE + frame.index.astype(str)
    y = pd.Series(np.char.add(HOSTILE, LABELS), name=HOSTILE)
    return RandomForestClassifier(10, random_state=0, oob_score=True).fit(frame, y), frame, y


def test_hostile_names_stay_text_in_every_display(hostile):
    model, frame, y = hostile
    results = [
        inspection.evaluate(model, frame, y),
        inspection.permutation_importance(model, frame, y),
        inspection.partial_dependence(model, frame, 1),
        inspection.shap_values(model, frame),
        inspection.proximity(model, frame, y=y),
    ]
    for result in [*results, model]:
        page = Page(result._repr_html_())
        assert "script" not in page.tags
        assert "<script>" in page.text
        assert "\x1b" not in repr(result)
    assert "\x1b" not in inspection.tree_text(model)
    heat_map = inspection.partial_dependence(model, frame, [0, 1]).plot(target=model.classes_[0])
    for ax in [*(result.plot() for result in results), heat_map, inspection.plot_tree(model)]:
        ax.figure.savefig(io.BytesIO(), dpi=20)  # a name that was read as a formula would raise


def test_the_report_is_inert_and_self_contained(hostile, tmp_path):
    found = inspection.report(*hostile, tmp_path / "report.html", max_samples=100)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert "a random sample of 100 of the" in page.text
    assert "These are the training rows" in page.text
    assert f"{hostile[0].oob_score_:.4f}" in page.text.partition("How good")[2]
    drawings = [source.removeprefix("data:image/svg+xml;base64,") for source in page.sources]
    parsed = [xml.etree.ElementTree.fromstring(base64.b64decode(svg)) for svg in drawings]
    assert len(parsed) == 7
    assert '<script>$\\x{$"' in "".join(parsed[-1].itertext())
    assert Page(found._repr_html_()).tags == {"iframe"}


def test_a_report_on_held_out_dask_rows_and_on_arrays():
    later, y, _ = make_frame(100, seed=3)
    model = RandomForestRegressor(5, random_state=0).fit(X[["c"]], QUANTITY)
    text = Page(inspection.report(model, dd.from_pandas(later, 2), y).html).text
    assert f"{model.score(later, y):.4f}" in text
    assert "random sample" not in text
    rows = X[["c"]].to_numpy()
    tree = DecisionTreeRegressor(max_depth=1).fit(rows, QUANTITY)
    assert "x0 ≤" in Page(inspection.report(tree, rows, QUANTITY).html).text


def test_the_roc_curve_encloses_the_auc_and_residuals_are_the_rows_own():
    later, y, _ = make_frame(300, seed=3)
    model = RandomForestClassifier(20, random_state=0).fit(X, QUANTITY > 2)
    line = inspection.evaluate(model, later, y > 2).plot_roc().lines[-1]
    area = np.trapezoid(line.get_ydata(), line.get_xdata())
    assert area == pytest.approx(roc_auc_score(y > 2, model.predict_proba(later)[:, 1]), abs=1e-3)
    regressor = RandomForestRegressor(5).fit(X, QUANTITY)
    quality = inspection.evaluate(regressor, dd.from_pandas(later, 3), y)
    residuals = quality.plot().collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(np.sort(residuals), np.sort(y - regressor.predict(later)))
    with pytest.raises(ValueError, match="classifier"):
        quality.plot_roc()


def test_a_tree_speaks_in_levels_dates_and_counts():
    shops = pd.Categorical(np.repeat(list("abc"), 40), ordered=True)
    frame = pd.DataFrame({"shop": shops, "open": np.arange(120) % 4 > 0})
    model = DecisionTreeRegressor().fit(frame, np.repeat([0, 10, 90], 40) + frame.open)
    assert inspection.tree_text(model, max_depth=2).splitlines() == [
        "all: mean 34.08, 120 rows",
        "├─ shop a, b or missing: mean 5.75, 80 rows",
        "│  ├─ shop a or missing: mean 0.75, 40 rows …",
        "│  └─ shop b: mean 10.75, 40 rows …",
        "└─ shop c: mean 90.75, 40 rows",
        "   ├─ open False: mean 90, 10 rows",
        "   └─ open True or missing: mean 91, 30 rows",
    ]
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=70)})
    for y, rule in [
        (days.day.dt.day_of_week > 4, "Sat, Sun:"),
        (days.day > "2024-01-14", "up to 2024-01-14:"),
    ]:
        assert f"day {rule}" in inspection.tree_text(DecisionTreeClassifier().fit(days, y))


@pytest.mark.parametrize("seed", range(4))
def test_the_levels_in_a_rule_are_those_that_go_that_way(seed):
    frame = pd.DataFrame({"shop": np.repeat(list("abcd"), [5, 10, 20, 40])})
    model = DecisionTreeRegressor(max_depth=1, random_state=seed).fit(frame, np.arange(75))
    for line in inspection.tree_text(model).splitlines()[1:]:
        levels, mean, n_rows = re.search(
            r"shop (.+?)(?: or missing)?: mean (.+), (\d+)", line
        ).groups()
        rows = frame[frame.shop.isin(levels.split(", "))]
        assert len(rows) == int(n_rows)
        np.testing.assert_allclose(model.predict(rows), float(mean), rtol=1e-3)


def test_too_many_boxes_and_unknown_trees_are_refused():
    model = DecisionTreeRegressor().fit(X, QUANTITY)
    with pytest.raises(ValueError, match="tree_text"):
        inspection.plot_tree(model, max_depth=50)
    with pytest.raises(ValueError, match="number of trees"):
        inspection.tree_text(model, 1)


def test_a_model_shows_its_size_quality_and_top_feature_once_fitted():
    model = RandomForestRegressor(10, oob_score=True, random_state=0)
    assert "Top features" not in model._repr_mimebundle_()["text/html"]
    text = Page(model.fit(X, QUANTITY)._repr_mimebundle_()["text/html"]).text
    for fact in ("10 trees", f"{model.oob_score_:.4g}", f"c {model.feature_importances_[2]:.1%}"):
        assert fact in text


def test_the_guide_runs(tmp_path, monkeypatch):
    root, names = Path(__file__).parents[2], {}
    monkeypatch.chdir(tmp_path)
    guide = (root / "docs/explain.md").read_text(encoding="utf-8")
    for code in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(code.replace("examples/", f"{root.as_posix()}/examples/"), names)
    assert names["quality"].metrics["r2"] > 0.8


def test_a_dask_array_does_not_name_the_report():
    model = DecisionTreeRegressor(max_depth=1).fit(X[["c"]].to_numpy(), QUANTITY)
    rows, y = (da.from_array(np.asarray(values)[:50]) for values in (X[["c"]], QUANTITY))
    assert "<h1>Model report</h1>" in inspection.report(model, rows, y).html
