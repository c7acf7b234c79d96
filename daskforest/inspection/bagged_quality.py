"""Out-of-bag quality of a forest that did not keep its out-of-bag predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import vote
from daskforest.inspection.asking import partitions_for
from daskforest.inspection.evaluation import Evaluation, evaluate_with
from daskforest.inspection.training_rows import training_numbering
from daskforest.table.part import Part
from daskforest.table.units import Numbering


def evaluate_on_bags(
    model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, positive: Any
) -> Evaluation:
    """As `evaluate`, by voting again on the training rows. Other rows are refused."""
    forest = model.forest_
    with partitions_for(model, X, y, sample_weight, groups, least_rows=2**16) as partitions:
        numbering = training_numbering(partitions, forest)

        def measure(function: Callable[..., Any], combine: Callable[[list[Any]], Any]) -> Any:
            on_votes = partial(_on_votes, function)
            return partitions.reduce("evaluate", on_votes, combine, forest, numbering, indexed=True)

        return evaluate_with(forest, measure, measure, positive)


def _on_votes(
    function: Callable[..., Any], part: Part, index: int, forest: Forest, numbering: Numbering
) -> Any:
    return function(part, None, vote(part, index, forest, numbering).means())
