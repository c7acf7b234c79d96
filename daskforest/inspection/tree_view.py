"""The top of a tree in the user's names and levels, as text and as a picture."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from daskforest.forest.model import Forest
from daskforest.forest.structure import Structure
from daskforest.inspection import asking
from daskforest.inspection.calendar import WEEKDAYS, as_dates
from daskforest.inspection.display import printable
from daskforest.inspection.drawing import GREY, axes_or_new, label, matplotlib, shortened
from daskforest.tree.compiler import kernel
from daskforest.tree.nodes import Tree, goes_right
from daskforest.tree.pointers import frozen, pointer

_MOST_LEVELS = 3  # named in a rule
_MOST_BOXES = 255


class _Node(NamedTuple):
    """A node as it is shown. The rules are what goes to each child."""

    depth: int
    n_rows: int
    value: np.ndarray
    name: str = ""
    rules: tuple[str, ...] = ()
    children: tuple["_Node", ...] = ()
    is_cut: bool = False

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


@kernel
def _sides(split: np.ndarray, level_sets: np.ndarray, right: np.ndarray) -> None:
    for level in range(len(right)):
        right[level] = goes_right(pointer(split), float(level), pointer(level_sets))


def _listed(levels: Any) -> str:
    more = f" +{len(levels) - _MOST_LEVELS:,} more" if len(levels) > _MOST_LEVELS else ""
    return ", ".join(shortened(level, 24) for level in levels[:_MOST_LEVELS]) + more


def _number(value: float) -> str:
    return (
        np.format_float_positional(value, 6, fractional=False, trim="-")
        if (1e-4 < abs(value) < 1e6)
        else f"{value:.10g}"
    )


def _date_rules(part: str, threshold: float) -> list[str] | None:
    if part == "weekday":
        return [", ".join(days) for days in np.split(WEEKDAYS, [int(threshold) + 1])]
    last = as_dates(part, np.array([threshold]))
    return None if last is None else [f"up to {last[0]}", f"after {last[0]}"]


def _describe_split(
    forest: Forest, tree: Tree, nodes: Structure, node: int, possible: dict[int, np.ndarray]
) -> tuple[str, list[str], list[dict[int, np.ndarray]]]:
    """The split's name, its two rules, and the levels that can still reach each side."""
    feature, threshold = int(nodes.feature[node]), float(tree.splits["threshold"][node])
    column = forest.schema.columns[forest.schema.feature_columns[feature]]
    name, below = forest.schema.feature_names[feature], [possible, possible]
    rules = [f"≤ {_number(threshold)}", f"> {_number(threshold)}"]
    if column.levels or column.kind == "boolean":
        levels = np.array(column.levels or (False, True), object)
        right = np.empty(len(levels), bool)
        _sides(
            frozen(tree.splits[node : node + 1].view(np.int32)),
            frozen(tree.level_sets.view(np.int64)),
            right,
        )
        sides = [side & possible.get(feature, True) for side in (~right, right)]
        rules, below = (
            [_listed(levels[side]) for side in sides],
            [possible | {feature: s} for s in sides],
        )
    elif threshold == np.finfo(np.float64).max:
        rules = ["present", ""]
    elif column.parts and (
        dated := _date_rules(column.parts[column.feature_names.index(name)], threshold)
    ):
        name, rules = str(column.name), dated
    gaps = 1 - int(nodes.missing_go_to_left[node])
    rules[gaps] = f"{rules[gaps]} or missing" if rules[gaps] else "missing"
    return name, [rule or "no known level" for rule in rules], below


def _top_of(forest: Forest, number: int, max_depth: int) -> _Node:
    asking.check_count("max_depth", max_depth, 0)
    asking.check_count("tree", number, 0)
    if number >= forest.n_trees:
        raise ValueError(f"tree must be below {forest.n_trees}, the number of trees, not {number}.")
    tree = next(islice(forest.trees(), number, None))
    nodes = Structure(tree, map(len, forest.classes))

    def shown(node: int, depth: int, possible: dict[int, np.ndarray]) -> _Node:
        facts = _Node(depth, int(nodes.n_node_samples[node]), nodes.value[node, 0])
        if node >= nodes.n_splits or depth == max_depth:
            return facts._replace(is_cut=bool(node < nodes.n_splits))
        name, rules, below = _describe_split(forest, tree, nodes, node, possible)
        sides = zip((nodes.children_left, nodes.children_right), below, strict=True)
        children = tuple(shown(side[node], depth + 1, levels) for side, levels in sides)
        return facts._replace(name=name, rules=tuple(rules), children=children)

    return shown(0, 0, {})


def _verdict(forest: Forest, node: _Node) -> str:
    if not forest.classes:
        mean = node.value[0]
        return f"mean {mean:,.0f}" if 1e4 <= abs(mean) < 1e12 else f"mean {mean:.4g}"
    return f"{shortened(forest.classes[0][node.value.argmax()], 20)} {node.value.max():.0%}"


def _rows(node: _Node) -> str:
    return f"{node.n_rows:,} row{'s' * (node.n_rows > 1)}"


def tree_text(model: Any, tree: int = 0, max_depth: int = 3) -> str:
    """The top of a tree as text. The parameters are those of `plot_tree`.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskforest import DecisionTreeClassifier
    >>> X = pd.DataFrame({"sky": ["sun", "sun", "rain"]})
    >>> print(tree_text(DecisionTreeClassifier(random_state=0).fit(X, ["walk", "walk", "bus"])))
    all: walk 67%, 3 rows
    ├─ sky rain: bus 100%, 1 row
    └─ sky sun or missing: walk 100%, 2 rows
    """
    forest = asking.forest_of(model)

    def lines(node: _Node, heading: str, indent: str) -> Iterator[str]:
        yield f"{printable(heading)}: {_verdict(forest, node)}, {_rows(node)}{' …' * node.is_cut}"
        branches = zip(node.children, node.rules, ("├─ ", "└─ "), ("│  ", "   "), strict=False)
        for child, rule, fork, rail in branches:
            yield from lines(child, f"{indent}{fork}{node.name} {rule}", indent + rail)

    return "\n".join(lines(_top_of(forest, tree, max_depth), "all", ""))


def _colour(root: _Node, node: _Node, classify: bool) -> Any:
    if classify:
        strength = 0.08 + 0.5 * (node.value.max() - 1 / len(node.value))
        base = matplotlib("colors").to_rgb(f"C{node.value.argmax()}")
    else:
        gap = node.value[0] - root.value[0]
        strength = (
            0.55 * abs(gap) / (max(abs(n.value[0] - root.value[0]) for n in root.walk()) or 1)
        )
        base = matplotlib("colors").to_rgb("C1" if gap > 0 else "C0")
    return 1 - strength * (1 - np.array(base))


def tree_size(model: Any, tree: int, max_depth: int) -> tuple[float, float]:
    """The inches that `plot_tree` needs."""
    nodes = list(_top_of(asking.forest_of(model), tree, max_depth).walk())
    if len(nodes) > _MOST_BOXES:
        raise ValueError(
            f"{len(nodes):,} nodes are too many to draw. Lower max_depth, or use tree_text."
        )
    return 3.3 * max(node.depth for node in nodes) + 1.8, 0.37 * len(nodes) + 0.5


def plot_tree(model: Any, tree: int = 0, max_depth: int = 3, ax: Any = None) -> Any:
    """Draw the top of a tree, from left to right.

    Each box has the rule that leads to it, its prediction, and its distinct training rows. Dots
    mark where the tree goes on.

    Parameters
    ----------
    model : fitted daskforest estimator with one output
    tree : int, default=0
        Which tree of a forest.
    max_depth : int, default=3
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from daskforest import DecisionTreeRegressor
    >>> ax = plot_tree(DecisionTreeRegressor().fit([[1], [2]], [5, 7]))
    >>> ax.figure.savefig("tree.png")  # doctest: +SKIP
    """
    forest, ax = asking.forest_of(model), axes_or_new(ax, *tree_size(model, tree, max_depth))
    root, tips = _top_of(forest, tree, max_depth), list[_Node]()

    def draw(node: _Node, heading: list[str]) -> float:
        branches = zip(node.children, node.rules, strict=True)
        heights = [draw(child, [label(node.name, 36), label(rule, 38)]) for child, rule in branches]
        height = float(np.mean(heights)) if heights else len(tips)
        tips.extend([] if heights else [node])
        for end in heights:
            across = node.depth + np.array([0, 0.5, 0.5, 1])
            ax.plot(across, [height, height, end, end], color=GREY, linewidth=1, zorder=1)
        facts = label(f"{_verdict(forest, node)}, {_rows(node)}{' …' * node.is_cut}", 60)
        colour = _colour(root, node, bool(forest.classes))
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": GREY}
        text = "\n".join([*heading, facts])
        ax.text(node.depth, height, text, ha="center", va="center", fontsize=9, bbox=box)
        return height

    draw(root, ["all"])
    ax.set(xlim=(-0.3, max(tip.depth for tip in tips) + 0.45), ylim=(len(tips) - 0.5, -0.5))
    ax.set_axis_off()
    return ax
