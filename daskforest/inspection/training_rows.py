"""Recognising the rows of the fit, which anything out of bag needs."""

from daskforest.cluster.partitions import Partitions
from daskforest.cluster.prepare import census_of
from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import features_share
from daskforest.forest.truth import truth_of
from daskforest.table.binning import column_share
from daskforest.table.census import Questions
from daskforest.table.fingerprint import Fingerprint, add_fingerprints
from daskforest.table.part import Part
from daskforest.table.units import Numbering, number_rows


class NotTrainingDataError(ValueError):
    """The rows are not those of the fit, so nothing is known of their bags."""


class NothingLeftOutError(ValueError):
    """Every tree took every row."""


def _fingerprint(part: Part, index: int, forest: Forest, numbering: Numbering) -> Fingerprint:
    first_row = int(numbering.first_rows[index])
    return Fingerprint(
        features_share(part, forest.schema, first_row),
        column_share(truth_of(forest, part.y), first_row),
        0,  # weights do not change the bags
        column_share(numbering.units(part, index, forest.classes), first_row),
    )


def training_numbering(partitions: Partitions, forest: Forest) -> Numbering:
    """How bags number the rows, after checking that they are the rows of the fit."""
    training = forest.training
    if training is None:
        raise NotTrainingDataError("A merged forest does not know its trees' out-of-bag rows.")
    census = census_of(partitions, Questions(forest.schema, bool(forest.classes), False, False))
    numbering = number_rows(census, forest.classes, len(training.bagging.strata) > 1)
    n_rows, expected = int(numbering.first_rows[-1]), training.fingerprint
    problem = f"X has {n_rows:,} rows, and the fit had {training.n_rows:,}"
    if n_rows == training.n_rows:
        shared = forest, numbering
        found = partitions.reduce(
            "check-rows", _fingerprint, add_fingerprints, *shared, indexed=True
        )
        problem = "X differs" if found.features != expected.features else "y differs"
        if (found.features, found.targets) == (expected.features, expected.targets):
            if training.bagging.method == "all":
                raise NothingLeftOutError(
                    "These are the training rows, and no tree left any of them out."
                )
            if found.units != expected.units:
                raise ValueError("Out-of-bag rows need the same groups as the fit had, or lacked.")
            return numbering
    raise NotTrainingDataError(
        f"Out-of-bag rows need the training data, in the same order, but {problem}."
    )
