"""Every command's options. This imports nothing heavy, so that `--help` is quick."""

import argparse
import codecs
from typing import Any

from daskforest import __version__

_WORDS = {"none": None, "true": True, "false": False}
_TYPES = ("text", "number", "date", "boolean", "duration")

# Passed to the estimator under their own names, if they are given.
FOREST_OPTIONS = {
    "criterion": "gini, entropy or misclassification; squared_error or poisson",
    "max_features": "features tried per split: a count, a share, sqrt or log2",
    "max_features_per_tree": "features that each tree may use, in the same forms",
    "max_depth": "most splits from the root to a leaf",
    "max_leaf_nodes": "most leaves per tree",
    "min_samples_leaf": "fewest rows in a leaf",
    "min_samples_split": "fewest rows in a node that is split",
    "min_weight_fraction_leaf": "least share of the weight in a leaf",
    "min_impurity": "a node this pure is a leaf",
    "min_impurity_decrease": "least gain of a split",
    "ccp_alpha": "strength of cost-complexity pruning",
    "max_bins": "cut points tried per feature in a node, or none for all",
    "bootstrap": "true, false, subsample, rotation or balanced",
    "max_samples": "rows that each tree draws: a count or a share",
    "class_weight": "balanced or balanced_subsample",
}


def _value(text: str) -> Any:
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def _count(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number from {least} up, not {text!r}")
    return int(text)


def _count_or_zero(text: str) -> int:
    return _count(text, least=0)


def _probability(text: str) -> float:
    value = _value(text)
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"expected a probability from 0 to 1, not {text!r}")
    return float(value)


def _column_type(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if not name or kind not in _TYPES:
        raise argparse.ArgumentTypeError(f"expected COLUMN=TYPE, with one of {', '.join(_TYPES)}")
    return name, kind


def _delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", "\\t") else text
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise argparse.ArgumentTypeError("expected one ASCII character, or tab")
    return delimiter


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a text encoding") from None
    return codecs.lookup(text).name


def _add_columns(group: Any, flag: str, help_text: str) -> None:
    group.add_argument(
        flag, nargs="+", action="extend", default=[], metavar="COLUMN", help=help_text
    )


def _add_positive(parser: Any) -> None:
    parser.add_argument(
        "--positive",
        metavar="LABEL",
        help="of two classes, the one to find (default: the last in sorted order)",
    )


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="Parquet or CSV: a file, folder, glob or URL"
    )
    add = parser.add_argument_group("reading").add_argument
    add(
        "--filter",
        action="append",
        default=[],
        metavar="CONDITION",
        help="use only the rows where, say, \"month <= 9 and origin == 'JFK'\"",
    )
    add(
        "--type",
        action="append",
        default=[],
        type=_column_type,
        metavar="COLUMN=TYPE",
        help=f"read a text column as one of: {', '.join(_TYPES)}",
    )
    add("--missing", action="append", default=[], metavar="TEXT", help="a text that means no value")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="the order in dates such as 03/04/2020")
    add("--delimiter", type=_delimiter, metavar="CHARACTER", help="between CSV fields, or tab")
    add("--encoding", type=_encoding, help="of CSV files, such as cp1251")
    add("--header-line", type=_count, metavar="N", help="the line that has the columns' names")
    add(
        "--footer-rows",
        type=_count_or_zero,
        metavar="N",
        help="rows to leave out at each file's end",
    )

    add = (
        parser.add_argument_group("where it runs (default: in this process)")
        .add_mutually_exclusive_group()
        .add_argument
    )
    add("--threads", type=_count, metavar="N", help="threads of this process (default: all cores)")
    add("--workers", type=_count, metavar="N", help="start N local processes, with a dashboard")
    add("--scheduler", metavar="ADDRESS", help="use a running Dask scheduler")
    add("--scheduler-file", metavar="FILE", help="use the Dask scheduler that wrote this file")

    add = parser.add_argument_group("mutual TLS with that scheduler").add_argument
    add("--tls-ca-file", metavar="FILE", help="the authority that signed its certificate")
    add("--tls-cert", metavar="FILE", help="this client's certificate")
    add("--tls-key", metavar="FILE", help="its private key, unless the certificate's file holds it")


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--model", required=True, metavar="FILE", help="where to save the model: a path or URL")
    add("--overwrite", action="store_true", help="replace FILE even if it is not a model")
    add("--task", choices=["classification", "regression"], help="default: by the target's values")
    choice = parser.add_mutually_exclusive_group()
    _add_columns(choice, "--features", "use only these columns")
    _add_columns(choice, "--drop", "use all columns but these")
    _add_columns(parser, "--categorical", "columns whose numbers are codes")
    add("--weight", metavar="COLUMN", help="each row's weight")
    add("--group", metavar="COLUMN", help="rows with the same value are drawn together")
    add("--validate", nargs="+", metavar="DATA", help="also measure the model on this data")
    add(
        "--validate-filter",
        action="append",
        default=[],
        metavar="CONDITION",
        help="as --filter, for the data of --validate",
    )
    _add_positive(parser)
    add("--no-oob", action="store_true", help="skip the out-of-bag measurement")
    add(
        "--quantiles",
        action="store_true",
        help="keep what predict needs for quantiles and intervals",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--checkpoint", metavar="FOLDER", help="store trees as they finish, and resume from them")
    add("--tune", action="store_true", help="choose the features per split and the leaf size")
    add = parser.add_argument_group("the forest").add_argument
    add("--trees", "--n-estimators", type=_count, default=100, metavar="N", help="default: 100")
    add("--seed", "--random-state", type=_count_or_zero, metavar="N", help="default: a random one")
    for name, help_text in FOREST_OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        add(flag, type=_value, default=argparse.SUPPRESS, metavar="VALUE", help=help_text)
    _add_data(parser)


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a saved model: a path or URL")


def _add_output(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("--output", required=True, metavar="FILE", help=help_text)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    _add_output(parser, "ending in .parquet, .csv or .csv.gz")
    add = parser.add_argument
    _add_columns(parser, "--keep", "copy these columns to the output")
    add("--proba", action="store_true", help="add a proba_<label> column for each class")
    add(
        "--threshold",
        type=_probability,
        metavar="P",
        help="predict the positive class when its probability is at least P",
    )
    _add_positive(parser)
    add(
        "--quantiles",
        nargs="+",
        type=_probability,
        metavar="P",
        help="add a quantile_<P> column for each level",
    )
    add(
        "--interval",
        type=_probability,
        metavar="P",
        help="add lower and upper, which hold a share P of the targets",
    )
    add(
        "--raw-text",
        action="store_true",
        help="in CSV, put no apostrophe before text that a spreadsheet would run",
    )
    _add_data(parser)


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("--target", metavar="COLUMN", help="default: the one it was trained on")
    parser.add_argument("--weight", metavar="COLUMN", help="weigh the rows by this column")
    _add_positive(parser)
    _add_data(parser)


def _add_report(parser: argparse.ArgumentParser) -> None:
    _add_evaluate(parser)
    _add_output(parser, "the HTML file to write")
    add = parser.add_argument
    add("--group", metavar="COLUMN", help="with the training data, the --group of train")
    add("--sample", type=_count, default=10_000, metavar="N", help="rows for importances (10000)")


def _add_export(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    _add_output(parser, "ending in .onnx, .treelite or .tl")
    parser.add_argument("--format", choices=["onnx", "treelite"], help="default: by FILE's ending")


_COMMANDS = {
    "train": (_add_train, "Fit a forest to Parquet or CSV files, and save it."),
    "predict": (_add_predict, "Score files with a saved model."),
    "evaluate": (_add_evaluate, "Measure a saved model on labelled files."),
    "report": (_add_report, "Explain a saved model in one HTML file."),
    "describe": (_add_model, "Show what a saved model holds."),
    "export": (_add_export, "Convert a saved model to ONNX or Treelite."),
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("daskforest", description="Random forests on Dask.")
    parser.add_argument("--version", action="version", version=f"daskforest {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, summary) in _COMMANDS.items():
        # An abbreviation in a scheduled job would break when an option is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
    return parser
