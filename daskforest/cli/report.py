"""`daskforest report`"""

from argparse import Namespace

import daskforest
from daskforest.cli.evaluate import labelled_data, target_name
from daskforest.cli.model_input import open_for_model
from daskforest.cli.session import read_options, refuse_to_replace_input, running, show
from daskforest.inspection import report
from daskforest.inspection.display import printable
from daskforest.io.output import check_new_file


def run(arguments: Namespace) -> None:
    check_new_file(arguments.output, arguments.overwrite)
    with running(arguments) as runner:
        model = daskforest.load(arguments.model)
        target = target_name(arguments, model)
        source = open_for_model(runner, model, arguments.data, read_options(arguments), target)
        refuse_to_replace_input(arguments.output, source, arguments.model)
        X, y, weights, groups = labelled_data(
            runner, model, source, target, arguments.weight, arguments.group
        )
        report(
            model,
            X,
            y,
            arguments.output,
            sample_weight=weights,
            groups=groups,
            positive=arguments.positive,
            max_samples=arguments.sample,
        )
    show(arguments, printable(f"Wrote {arguments.output}"), {"output": arguments.output})
