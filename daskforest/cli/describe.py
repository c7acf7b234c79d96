"""`daskforest describe`"""

from argparse import Namespace
from typing import Any

from dask.utils import format_bytes

import daskforest
from daskforest.cli.session import show
from daskforest.inspection.display import MAX_ROWS, cell_text, printable, text_table

_N_TOP = 10
_MAX_COLUMNS = 100


def run(arguments: Namespace) -> None:
    model = daskforest.load(arguments.model)
    summary, forest = summary_of(model), model.forest_
    labels = [str(label) for labels in forest.classes for label in labels]
    size = format_bytes(forest.nbytes)
    facts = {
        "Model": repr(model).replace("\n", ""),
        "Target": summary["target"],
        "Classes": ", ".join(labels[:MAX_ROWS] + ["..."] * (len(labels) > MAX_ROWS)),
        "Size": f"{forest.n_trees:,} trees, {forest.n_nodes:,} nodes, {size} in memory",
        "Training": forest.training and f"{summary['n_rows']:,} rows, seed {summary['seed']}",
        f"Out-of-bag {'accuracy' if labels else 'R2'}": hasattr(model, "oob_score_")
        and cell_text(model.oob_score_),
    }
    lines = "\n".join(
        printable(" ".join(f"{name}: {fact}".split())) for name, fact in facts.items() if fact
    )
    show(arguments, "\n\n".join([lines, columns_text(model), top_columns_text(model)]), summary)


def summary_of(model: Any) -> dict[str, Any]:
    """What --json prints of a model."""
    forest, training = model.forest_, model.forest_.training
    return {
        "estimator": type(model).__name__,
        "task": "classification" if forest.classes else "regression",
        "target": model.metadata_.get("target"),
        "classes": getattr(model, "classes_", None),
        "n_trees": forest.n_trees,
        "n_nodes": forest.n_nodes,
        "n_rows": training and training.n_rows,
        "n_left_out": model.metadata_.get("n_left_out"),
        "seed": training and training.bagging.seed,
        "oob_score": getattr(model, "oob_score_", None),
        "parameters": model.get_params(),
        "columns": _columns(model),
        "warnings": model.metadata_.get("warnings", []),
    }


def _columns(model: Any) -> list[dict[str, Any]]:
    schema, formats = model.schema_, dict(model.schema_.text_formats)
    shares = model.metadata_.get("missing_shares") or [float("nan")] * schema.n_columns
    facts = zip(schema.columns, shares, model.feature_importances_.tolist(), strict=True)
    return [
        {
            "name": column.name,
            "kind": column.kind,
            "description": column.description,
            "text_format": formats.get(column.name),
            "missing_share": share,
            "importance": importance,
        }
        for column, share, importance in facts
    ]


def columns_text(model: Any) -> str:
    """How each column is read. In a wide table, plain numbers are only counted."""
    columns = _columns(model)
    is_wide = len(columns) > _MAX_COLUMNS
    listed = [column for column in columns if not is_wide or column["kind"] != "number"]
    rows = [
        (str(c["name"]), c["missing_share"], c["description"] + _spelling(c["text_format"]))
        for c in listed
    ]
    if len(listed) < len(columns):
        rows.append((f"({len(columns) - len(listed):,} columns)", float("nan"), "number"))
    return "Columns\n" + text_table(["name", "missing", "read as"], rows)


def _spelling(text_format: str | None) -> str:
    spellings = {
        "number:comma": "decimal comma",
        "date:dmy": "day first",
        "date:mdy": "month first",
    }
    return f" ({spellings[text_format]})" if text_format in spellings else ""


def top_columns_text(model: Any) -> str:
    ranked = sorted(_columns(model), key=lambda column: -column["importance"])[:_N_TOP]
    rows = [(str(column["name"]), column["importance"]) for column in ranked]
    return "Top features\n" + text_table(["name", "importance"], rows)
