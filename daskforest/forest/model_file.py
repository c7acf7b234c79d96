"""The model file: a forest and what its estimator knows. docs/model-file.md describes the format."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, NamedTuple, get_args

import numpy as np
import safetensors.numpy

from daskforest.forest.archive import (
    Archive,
    StoredGroup,
    open_archive,
    stored_groups,
    write_archive,
)
from daskforest.forest.group import GroupSource
from daskforest.forest.locations import Location, absolute_url
from daskforest.forest.model import Forest, Training
from daskforest.forest.packing import Shape
from daskforest.forest.quantiles import N_COVERAGES
from daskforest.forest.values import labels_from_json, labels_to_json
from daskforest.table.fingerprint import Fingerprint
from daskforest.table.schema import Schema
from daskforest.tree.layout import MAX_CLASSES, MAX_ROWS
from daskforest.tree.sampling import Bagging, Method

MODEL_KIND = "daskforest model"
_READING_THREADS = 4
_OUT_OF_BAG = "out-of-bag.safetensors"


class SavedModel(NamedTuple):
    forest: Forest
    estimator: dict[str, Any]  # plain JSON
    out_of_bag: np.ndarray | None


def shape_of(forest: Forest) -> Shape:
    return Shape(forest.schema.n_levels, forest.width, len(forest.classes) == 1)


def training_to_json(training: Training) -> dict[str, Any]:
    fingerprint = {name: f"{part:016x}" for name, part in training.fingerprint._asdict().items()}
    return training._asdict() | {"bagging": asdict(training.bagging), "fingerprint": fingerprint}


def _training_from_json(data: dict[str, Any]) -> Training:
    bagging = Bagging(**data["bagging"] | {"strata": tuple(data["bagging"]["strata"])})
    counts = *bagging.strata, bagging.n_units, bagging.n_draws, data["n_rows"]
    if not (
        bagging.method in get_args(Method)
        and all(type(count) is int and 0 < count <= MAX_ROWS for count in counts)
        and type(bagging.seed) is int
        and 0 <= bagging.seed < 2**63
        and bagging.n_units <= data["n_rows"]
    ):
        raise ValueError("its bags are not valid")
    fingerprint = Fingerprint(**{name: int(part, 16) for name, part in data["fingerprint"].items()})
    return Training(bagging, data["n_rows"], fingerprint, str(data["rules"]))


def _calibration(manifest: dict[str, Any]) -> np.ndarray | None:
    if manifest["calibration"] is None:
        return None
    table = np.array(manifest["calibration"], np.float64)
    if table.shape != (2, N_COVERAGES) or not (np.isfinite(table) & (table >= 0)).all():
        raise ValueError("its calibration is not valid")
    return table


def write_model(location: Location, model: SavedModel) -> None:
    forest, extras = model.forest, {}
    contents = {
        "estimator": model.estimator,
        "schema": forest.schema.to_dict(),
        "classes": [labels_to_json(labels) for labels in forest.classes],
        "width": forest.width,
        "training": forest.training and training_to_json(forest.training),
        "calibration": None if forest.calibration is None else forest.calibration.tolist(),
    }
    if model.out_of_bag is not None:
        means = np.ascontiguousarray(model.out_of_bag)
        extras[_OUT_OF_BAG] = safetensors.numpy.save({"means": means})
    write_archive(location, MODEL_KIND, contents, forest.groups, extras)


def _read_groups(archive: Archive, stored: list[StoredGroup], room: int) -> tuple[GroupSource, ...]:
    if sum(group.nbytes for group in stored) <= room:
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            return tuple(pool.map(lambda group: group.read(archive), stored))
    for group in stored:  # read once all the same, so that damage shows now
        group.read(archive)
    return tuple(stored)


def read_model(location: Location, room: int) -> SavedModel:
    """Trees that would take more than `room` bytes stay in the file."""
    with open_archive(absolute_url(location)) as archive:
        manifest = archive.manifest(MODEL_KIND)
        classes = tuple(map(labels_from_json, manifest["classes"]))
        width, sizes = manifest["width"], [len(labels) for labels in classes]
        if type(width) is not int or width < 1 or width != (sum(sizes) or width):
            raise ValueError("its number of classes or targets is not valid")
        if not all(0 < size <= MAX_CLASSES for size in sizes):
            raise ValueError("its classes are not valid")
        schema = Schema.from_dict(manifest["schema"])
        training = (
            None if manifest["training"] is None else _training_from_json(manifest["training"])
        )
        shape = shape_of(Forest(schema, classes, width, (), None))
        stored = stored_groups(archive.url, manifest, shape)
        groups = _read_groups(archive, stored, room)
        out_of_bag = None
        if _OUT_OF_BAG in manifest["extras"]:
            try:
                data = archive.read(_OUT_OF_BAG, manifest["extras"][_OUT_OF_BAG])
                out_of_bag = safetensors.numpy.load(data)["means"]
            except safetensors.SafetensorError as error:
                raise ValueError(error) from error
        forest = Forest(schema, classes, width, groups, training, _calibration(manifest))
        return SavedModel(forest, manifest["estimator"], out_of_bag)
