"""True random forests on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from daskforest.estimators.forests import RandomForestClassifier, RandomForestRegressor
    from daskforest.estimators.persistence import load, merge
    from daskforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
    from daskforest.estimators.tuning import tune
    from daskforest.forest.archive import ModelFileError

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
    "merge",
    "tune",
]

_MODULES = (
    "forest.archive",
    "estimators.forests",
    "estimators.trees",
    "estimators.persistence",
    "estimators.tuning",
)


def __getattr__(name: str) -> Any:
    # Imported on first use: `--help` needs none of this, and a worker needs no scikit-learn.
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"daskforest.{module}"), name, None):
            return found
    raise AttributeError(f"module 'daskforest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
