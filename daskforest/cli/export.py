"""`daskforest export`"""

import os
from argparse import Namespace

from daskforest.cli.session import show
from daskforest.estimators.persistence import load
from daskforest.export import to_onnx, to_treelite
from daskforest.export.onnx_features import described_inputs
from daskforest.forest.locations import absolute_url
from daskforest.inspection.display import printable, text_table
from daskforest.io.output import check_writable, exists

_ENDINGS = {".onnx": "onnx", ".treelite": "treelite", ".tl": "treelite"}


def run(arguments: Namespace) -> None:
    output = arguments.output
    kind = arguments.format or _ENDINGS.get(os.path.splitext(output)[1].lower())
    if kind is None:
        raise ValueError(f"{output} must end in one of {', '.join(_ENDINGS)}, or give --format.")
    if len({os.path.realpath(absolute_url(path)) for path in (output, arguments.model)}) == 1:
        raise ValueError(f"{output} is the model itself. Write to another file.")
    if exists(output) and not arguments.overwrite:
        raise FileExistsError(f"{output} exists. Give --overwrite to replace it.")
    check_writable(output)
    model = load(arguments.model)
    if kind == "onnx":
        to_onnx(model, output)
        inputs = described_inputs(model.schema_)
    else:
        to_treelite(model, output)
        names = model.schema_.feature_names
        inputs = {name: f"Column {index} of the matrix." for index, name in enumerate(names)}
    table = text_table(["input", "holds"], list(inputs.items()))
    summary = {"output": output, "format": kind, "inputs": inputs}
    show(arguments, f"Wrote {printable(output)}\n{table}", summary)
