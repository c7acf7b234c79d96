"""Questions to a fitted model."""

from daskforest.inspection.attribution import ShapValues, shap_values
from daskforest.inspection.curve import ErrorCurve, oob_curve
from daskforest.inspection.dependence import Dependence, partial_dependence
from daskforest.inspection.evaluation import Evaluation, evaluate
from daskforest.inspection.importance import Importances, permutation_importance
from daskforest.inspection.reporting import Report, report
from daskforest.inspection.similarity import Proximity, proximity
from daskforest.inspection.tree_view import plot_tree, tree_text

__all__ = [
    "Dependence",
    "ErrorCurve",
    "Evaluation",
    "Importances",
    "Proximity",
    "Report",
    "ShapValues",
    "evaluate",
    "oob_curve",
    "partial_dependence",
    "permutation_importance",
    "plot_tree",
    "proximity",
    "report",
    "shap_values",
    "tree_text",
]
