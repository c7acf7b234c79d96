"""`predict --quantiles` and `--interval`"""

from argparse import Namespace

from daskforest.estimators.quantiles import Spread, has_targets, interval_columns, quantile_columns
from daskforest.forest.model import Forest


def asked_spreads(arguments: Namespace, forest: Forest) -> list[Spread]:
    asked = (quantile_columns, arguments.quantiles), (interval_columns, arguments.interval)
    wanted = [(columns, value) for columns, value in asked if value is not None]
    if wanted and not has_targets(forest):
        raise ValueError("--quantiles and --interval need a regressor from train --quantiles.")
    return [columns(forest, value) for columns, value in wanted]
