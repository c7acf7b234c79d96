import datetime
import decimal
import hashlib
import json
import os
import zipfile

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import daskforest
from daskforest import ModelFileError, RandomForestClassifier, RandomForestRegressor, load
from daskforest.forest import archive, group
from tests.support import assert_same_forest, make_frame

FRAME, QUANTITY, LABELS = make_frame(400)
MODELS = {
    "classifier": lambda: RandomForestClassifier(
        3, min_samples_leaf=2, oob_score=True, random_state=0
    ),
    "regressor": lambda: RandomForestRegressor(
        3, min_samples_leaf=9, quantiles=True, random_state=0
    ),
}


def saved(kind, path):
    model = MODELS[kind]().fit(FRAME, LABELS if kind == "classifier" else QUANTITY)
    model.save(path)
    return model


def members_of(path):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    return json.loads(members.pop("manifest.json")), members


def write_with_valid_checksums(path, manifest, members, update=True):
    for entry in manifest["groups"] if update else ():
        entry["sha256"] = hashlib.sha256(members[entry["member"]]).hexdigest()
    text = json.dumps(manifest).encode()
    with zipfile.ZipFile(path, "w") as file:
        for name, data in (members | {"manifest.json": text}).items():
            file.writestr(name, data)
        file.comment = hashlib.sha256(text).hexdigest().encode()


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_comes_back_whole_from_a_path_or_url(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(group, "GROUP_BYTES", 1)
    for place in (tmp_path / "model", f"memory://{kind}"):
        model = saved(kind, place)
        model.metadata_["note"] = ["é", 1]
        model.save(place)
        copy = load(place)
        assert len(copy.forest_.groups) == 3
        assert_same_forest(copy, model)
        assert (type(copy), copy.get_params()) == (type(model), model.get_params())
        assert (copy.schema_, copy.metadata_) == (model.schema_, model.metadata_)
        assert copy.forest_.training == model.forest_.training
        np.testing.assert_array_equal(copy.predict(FRAME), model.predict(FRAME))
        np.testing.assert_array_equal(copy.feature_importances_, model.feature_importances_)


def test_out_of_bag_rows_are_saved_unless_they_are_lazy(tmp_path):
    model = saved("classifier", tmp_path / "m")
    copy = load(tmp_path / "m")
    np.testing.assert_array_equal(copy.oob_decision_function_, model.oob_decision_function_)
    model.fit(da.from_array(FRAME[["a", "b"]].to_numpy(), 99), LABELS).save(tmp_path / "m")
    assert load(tmp_path / "m").oob_score_ == model.oob_score_
    assert not hasattr(load(tmp_path / "m"), "oob_decision_function_")


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([3, 2**63 + 1], np.uint64),
        np.array(["a", "ü"]),
        np.array([b"a", b"\xff"]),
        np.array(["2020", "2021"], "M8[D]"),
        np.array([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]),
        np.array([decimal.Decimal("0.1"), decimal.Decimal("0.2")]),
        pd.cut([0, 1], 2),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_and_parameters_keep_their_types(labels, tmp_path):
    model = RandomForestClassifier(1, bootstrap=False, class_weight={labels[0]: np.float32(2)})
    model.set_params(monotonic_cst=np.array([1]), random_state=np.random.RandomState(0))
    model.fit([[0], [1]], labels).save(tmp_path / "m")
    copy = load(tmp_path / "m")
    assert copy.classes_.dtype == model.classes_.dtype
    assert copy.predict([[0], [1]]).tolist() == model.predict([[0], [1]]).tolist()
    assert_same_forest(copy.fit([[0], [1]], labels), model)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    model = saved("classifier", tmp_path / "m")
    before = (tmp_path / "m").read_bytes()

    def fail(_):
        raise OSError("disk full")

    monkeypatch.setattr(archive, "pack", fail)
    with pytest.raises(OSError, match="disk full"):
        model.save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    with pytest.raises(IsADirectoryError):
        model.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        model.save(tmp_path / "missing" / "m")


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_saving_again_keeps_a_private_file_private(tmp_path):
    model = saved("classifier", tmp_path / "m")
    (tmp_path / "m").chmod(0o600)
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o600


def test_foreign_and_newer_files_are_named_as_such(tmp_path):
    path = tmp_path / "m"
    saved("regressor", path)
    manifest, members = members_of(path)
    write_with_valid_checksums(path, manifest | {"version": 2}, members)
    with pytest.raises(ModelFileError, match="Upgrade daskforest"):
        load(path)
    for write in (FRAME.to_pickle, FRAME.to_parquet, lambda p: zipfile.ZipFile(p, "w").close()):
        write(path)
        with pytest.raises(ModelFileError, match="not a daskforest file"):
            load(path)


def test_truncated_or_altered_files_are_refused(tmp_path):
    path, rng = tmp_path / "m", np.random.default_rng(0)
    model = saved("classifier", path)
    whole, n_harmless = path.read_bytes(), 0
    for length in [0, len(whole) - 1, *rng.integers(len(whole), size=40)]:
        path.write_bytes(whole[:length])
        with pytest.raises(ModelFileError):
            load(path)
    for place in [*rng.integers(len(whole), size=200), *range(60), *range(-300, 0)]:
        altered = bytearray(whole)
        altered[place] ^= 1 << rng.integers(8)
        path.write_bytes(altered)
        try:
            assert_same_forest(
                load(path), model
            )  # a ZIP has fields, such as dates, that nobody reads
            n_harmless += 1
        except ModelFileError:
            pass
    assert n_harmless < 150


def assert_safe_to_traverse(model):
    """The checks that compiled code relies on, spelt out one node at a time."""
    forest = model.forest_
    for tree in forest.trees():
        children = []
        for index, (threshold, rule, left, right) in enumerate(tree.splits.tolist()):
            assert 0 <= rule >> 3 < forest.schema.n_features
            assert all(child < 0 or child > index for child in (left, right))
            children += left, right
            if rule & 6:
                last = forest.schema.n_levels[rule >> 3] - 1
                word = (
                    int(threshold) + last // 64 if rule & 2 else (int(threshold) >> 16) + last // 4
                )
                assert min(last, threshold) >= 0
                assert word < len(tree.level_sets)
        n_splits = len(tree.splits)
        assert sorted(children) == [*range(-n_splits - 1, 0), *range(1, n_splits)] or not n_splits
        slots = tree.leaf_slots if len(tree.leaf_slots) else np.arange(n_splits + 1)
        assert len(slots) == len(tree.leaf_rows) == n_splits + 1
        assert -forest.width <= slots.min() <= slots.max() < len(tree.values)
        assert len(tree.row_targets) in (0, tree.leaf_rows.sum())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_fuzzed_trees_with_valid_checksums_are_refused_or_safe(kind, tmp_path):
    path, rng = tmp_path / "m", np.random.default_rng(0)
    saved(kind, path)
    manifest, members = members_of(path)
    member, outcomes = manifest["groups"][0]["member"], []
    for _ in range(500):
        arrays = safetensors.numpy.load(members[member])
        name = rng.choice(sorted(name for name in arrays if arrays[name].size))
        array, how = arrays[name].copy(), rng.integers(8)
        if how < 2:
            array = array[:-1] if how else array.astype(rng.choice(["i8", "f8", "u1", "?"]))
        else:
            array = array.astype(np.int32) if how == 2 and array.dtype.kind != "f" else array
            value = rng.choice([0, 1, 2, 3, -1, -9, 70, 2**16, 2**31 - 1, rng.integers(2**20)])
            array.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
        fuzzed = {member: safetensors.numpy.save(arrays | {name: array})}
        write_with_valid_checksums(path, manifest, members | fuzzed)
        try:
            model = load(path)
        except ModelFileError:
            outcomes.append("refused")
            continue
        assert_safe_to_traverse(model)
        assert len(model.predict(FRAME)) == len(model.apply(FRAME)) == len(FRAME)
        outcomes.append("safe")
    assert min(outcomes.count("refused"), outcomes.count("safe")) > 50


def places_in(data):
    items = data.items() if isinstance(data, dict) else enumerate(data[:2])
    for key, value in items:
        yield data, key
        if isinstance(value, dict | list):
            yield from places_in(value)


@pytest.mark.parametrize("kind", MODELS)
def test_fuzzed_manifests_with_valid_checksums_are_refused_or_safe(kind, tmp_path):
    path, n_refused = tmp_path / "m", 0
    saved(kind, path)
    manifest, members = members_of(path)
    for holder, key in list(places_in(manifest)):
        original = holder[key]
        for holder[key] in (None, -1, 10**30, "text", []):
            write_with_valid_checksums(path, manifest, members, update=False)
            try:
                model = daskforest.load(path)
            except ModelFileError:
                n_refused += 1
            else:
                assert_safe_to_traverse(model)
        holder[key] = original
    assert n_refused > 200


def test_labels_of_variable_width_strings_load(tmp_path):
    labels = np.array(["oak", "birch"], np.dtypes.StringDType())
    daskforest.DecisionTreeClassifier().fit([[0], [1]], labels).save(tmp_path / "model")
    assert daskforest.load(tmp_path / "model").predict([[0], [1]]).tolist() == ["oak", "birch"]
