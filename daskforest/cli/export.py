"""`daskforest export`"""

import os
from argparse import Namespace

from daskforest.cli.session import refuse_to_replace_input, show
from daskforest.estimators.persistence import load
from daskforest.export import to_onnx, to_treelite
from daskforest.export.onnx_features import described_inputs
from daskforest.inspection.display import printable, text_table
from daskforest.io.output import check_new_file

_ENDINGS = {".onnx": "onnx", ".treelite": "treelite", ".tl": "treelite"}


def run(arguments: Namespace) -> None:
    output = arguments.output
    kind = arguments.format or _ENDINGS.get(os.path.splitext(output)[1].lower())
    if kind is None:
        raise ValueError(f"{output} must end in one of {', '.join(_ENDINGS)}, or give --format.")
    refuse_to_replace_input(output, None, arguments.model)
    check_new_file(output, arguments.overwrite)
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
