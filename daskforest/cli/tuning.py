"""`train --tune`"""

from argparse import Namespace
from typing import Any

import daskforest
from daskforest.cli.target import labelled_rows, survey_target
from daskforest.cluster.runner import Runner
from daskforest.inspection.display import text_table
from daskforest.io.source import Selection

_TUNED = ("max_features", "min_samples_leaf")


def held_out_rows(
    runner: Runner, selection: Selection, features: list[str], arguments: Namespace
) -> Any:
    frame, target, weight = selection.to_frame(), arguments.target, arguments.weight
    rows = labelled_rows(frame, target, survey_target(runner, selection, target), classify=False)
    return rows[features], rows[target], rows[weight] if weight else None


def tuned(arguments: Namespace, model: Any, validation: Any, *data: Any) -> tuple[Any, str]:
    """The winner, and its trials as text. A parameter that the options give is not tuned."""
    given = {name: [value] for name, value in vars(arguments).items() if name in _TUNED}
    model = daskforest.tune(model, *data, validation=validation, **given)
    table = text_table(model.trials_.columns, model.trials_.itertuples(index=False))
    where = "out of bag" if validation is None else "on the validation data"
    return (model, f"\nTrials, judged {where}; the first is the winner\n{table}")
