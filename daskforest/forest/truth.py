"""A user's y in a fitted forest's terms."""

from typing import Any

import numpy as np

from daskforest.forest.model import Forest
from daskforest.table.targets import check_output_count, encode_labels, outputs_of, real_targets


def truth_of(forest: Forest, y: Any) -> np.ndarray:
    """Outputs x rows of targets or class indices, with -1 for a label that is not a class."""
    if forest.classes:
        return encode_labels(y, forest.classes)
    check_output_count(len(outputs_of(y)), forest.width)
    return real_targets(y)
