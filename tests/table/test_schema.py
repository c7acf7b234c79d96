import copy
import datetime as dt
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from daskforest.table import vocabulary
from daskforest.table.columns import Column
from daskforest.table.schema import Schema, infer_schema

NAN = np.nan


def fit(*blocks, marks=None, passes=None):
    def reduce(per_block, combine):
        per_block, combine = pickle.loads(pickle.dumps((per_block, combine)))
        if passes is not None:
            passes.append(1)
        results = [per_block(block) for block in blocks]
        while len(results) > 1:
            results = [combine(results[at : at + 2]) for at in range(0, len(results), 2)]
        return results[0]

    return infer_schema(blocks[0][:0], marks, reduce)


def frame(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def arrow(values, kind=None):
    return frame(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


def cut(table, *ends):
    return [table[start:end] for start, end in zip((0, *ends), (*ends, None), strict=True)]


DAYS = [dt.datetime(2020, 2, 29), None, dt.datetime(1969, 12, 31)]
MOMENTS = pd.to_datetime(["2021-07-04 23:30", None, "2021-01-04 06:00"]).tz_localize("Asia/Tokyo")
SPANS = [dt.timedelta(hours=1, microseconds=500_000), None, dt.timedelta(0)]
# Each entry: ways to store one column, and its features worked out by hand.
STORAGES = {
    "number": (
        [
            frame([3, NAN, -1]),
            frame([3, None, -1], "Int8"),
            frame([3, None, -1], "Float32"),
            frame([3, pd.NA, Decimal(-1)], object),
            frame([3, NAN, -1], "Sparse[float]"),
            arrow([3, None, -1]),
        ],
        [[3], [NAN], [-1]],
    ),
    "decimal": (
        [
            frame([0.07, NAN, 1234567.89]),
            frame([Decimal("0.07"), None, Decimal("1234567.89")]),
            arrow([Decimal("0.07"), None, Decimal("1234567.89")], pa.decimal128(30, 18)),
        ],
        [[0.07], [NAN], [1234567.89]],
    ),
    "boolean": (
        [frame([True, None, False], kind) for kind in (object, "boolean", "bool[pyarrow]")],
        [[1], [NAN], [0]],
    ),
    "text": (
        [
            *(frame(["é", None, "a"], kind) for kind in (object, "str", "string[python]")),
            frame(["é", None, "a"], pd.CategoricalDtype(["unused", "é", "a"])),
            arrow(["é", None, "a"]),
            arrow(["é".encode(), None, b"a"]),
            arrow(["é", None, "a"], pa.dictionary(pa.int8(), pa.string())),
        ],
        [[1], [NAN], [0]],
    ),
    "date": (
        [
            *(frame(DAYS, kind) for kind in ("M8[s]", "M8[ns]", object, "period[D]")),
            frame([day and day.date() for day in DAYS]),
            arrow(DAYS, pa.date32()),
            arrow(DAYS, pa.timestamp("ms")),
        ],
        [[601, 2, 5], [NAN] * 3, [-1, 12, 2]],
    ),
    "zoned date": (
        [frame(MOMENTS), frame(MOMENTS, object), arrow(MOMENTS)],
        [[618, 6, 23.5], [NAN] * 3, [612, 0, 6]],
    ),
    "duration": (
        [
            *(frame(SPANS, kind) for kind in ("m8[ms]", "m8[ns]", object)),
            arrow(SPANS),
            frame([dt.time(1, 0, 0, 500_000), None, dt.time()]),
            arrow([dt.time(1, 0, 0, 500_000), None, dt.time()]),
        ],
        [[3600.5], [NAN], [0]],
    ),
}


@pytest.mark.parametrize("kind", STORAGES)
def test_storage_and_batching_change_neither_schema_nor_features(kind):
    tables, expected = STORAGES[kind]
    schema = fit(tables[0])
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema
    for table in tables:
        assert fit(*cut(table, 0, 1, 2)) == schema
    for table in [*tables, tables[0].astype("category")]:
        schema.check(table[:0])
        assert_array_equal(schema.encode(table), expected)
        assert_array_equal(np.vstack([schema.encode(row) for row in cut(table, 0, 1, 2)]), expected)
        assert_array_equal(schema.encode(pd.concat([table] * 50)), expected * 50)
        assert_array_equal(np.vstack([band for _, band in schema.encode_bands(table)]).T, expected)
    assert pickle.loads(pickle.dumps(schema)) == schema


@pytest.mark.parametrize("kind", STORAGES)
def test_a_column_with_nothing_in_it_suits_any_schema(kind):
    schema = fit(STORAGES[kind][0][0])
    for blank in (frame([NAN]), frame([None]), arrow([None])):
        schema.check(blank[:0])
        assert np.isnan(schema.encode(blank)).all()
    assert np.isnan(fit(frame([None])).encode(STORAGES[kind][0][0])).all()


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        ("number", frame(["1"], "string"), "holds text, but in training it held numbers"),
        ("text", frame([7]), "holds numbers, but in training it held text"),
        ("date", frame(MOMENTS), "holds dates with a time zone"),
        ("zoned date", frame(DAYS), "holds dates without a time zone"),
        ("duration", frame([1]), "holds numbers"),
    ],
)
def test_a_changed_meaning_is_named(trained, given, message):
    schema = fit(STORAGES[trained][0][0])
    with pytest.raises(ValueError, match=f"Column 'x': it {message}"):
        schema.check(given[:0])
    with pytest.raises(ValueError, match=f"Column 'x': it {message}"):
        schema.encode(given.astype(object))


def test_dates_are_read_in_the_training_zone():
    schema = fit(frame(MOMENTS))
    assert schema.feature_names == ("x (months since 1970)", "x (weekday)", "x (time of day)")
    elsewhere = frame(MOMENTS.tz_convert("America/New_York"))
    assert_array_equal(schema.encode(elsewhere), schema.encode(frame(MOMENTS)))
    assert fit(frame(MOMENTS), elsewhere).columns[0].zone == "UTC"


@pytest.mark.parametrize(("days", "step"), [(2, "seconds"), (20, "days"), (90, "weeks")])
def test_a_short_series_still_shows_its_trend(days, step):
    table = frame(pd.date_range("2024-01-01", periods=days * 4, freq="6h"))
    schema = fit(table)
    trend = schema.encode(table)[:, 0]
    assert schema.columns[0].parts[0] == f"{step} since 1970"
    assert len(set(trend)) >= 6
    assert (np.diff(trend) >= 0).all()


def test_levels_are_matched_by_value_not_by_code():
    schema = fit(frame(pd.Categorical(["a", "b"])), frame(pd.Categorical(["c", "b"], ["c", "b"])))
    assert schema.columns[0].levels == ("a", "b", "c")
    assert_array_equal(schema.encode(frame(pd.Categorical(["c", "new", "a"]))), [[2], [NAN], [0]])


def test_ordered_categories_keep_their_order_across_partitions():
    def ordered(*levels):
        return frame(pd.Categorical(levels, levels, ordered=True))

    schema = fit(ordered("mid", "high"), ordered("low", "mid"))
    assert schema.n_levels.tolist() == [0]
    assert_array_equal(schema.encode(frame(["high", "low", "mid"])), [[2], [0], [1]])
    with pytest.raises(ValueError, match="'x'.*order their categories differently"):
        fit(ordered("a", "b"), ordered("b", "a"))


@pytest.mark.parametrize("marks", [["code"], [1], np.array([False, True])])
def test_marked_codes_are_exact_levels(marks):
    table = pd.DataFrame({"n": [1, 2, 3, 4], "code": [10, 9, 2**60, 2**60 + 1]})
    schema = fit(table, marks=marks)
    assert schema.n_levels.tolist() == [0, 4]
    assert schema.encode(table)[:, 1].tolist() == [1, 0, 2, 3]
    assert_array_equal(schema.encode(np.array([[0, 9.0], [0, 9.5]]))[:, 1], [0, NAN])


@pytest.mark.parametrize(
    ("marks", "message"),
    [(["xx"], "did you mean 'x'"), ([1], "position 1"), ([True] * 2, "mask"), ("x", "a list")],
)
def test_bad_marks_are_explained(marks, message):
    with pytest.raises(ValueError, match=f"categorical_features.*{message}"):
        fit(frame([1]), marks=marks)


def test_an_object_array_is_typed_over_all_partitions():
    table = np.array([[1, 1], [2.5, 2], [None, "b"]], dtype=object)
    schema = fit(*cut(table, 2))
    assert [column.kind for column in schema.columns] == ["number", "category"]
    assert_array_equal(schema.encode(table), [[1, 0], [2.5, 1], [NAN, 2]])
    assert_array_equal(schema.encode(table[:1]), [[1, 0]])


def test_identifiers_get_no_levels():
    schema = fit(frame([f"id{row}" for row in range(1000)] + ["twice"] * 2))
    assert schema.columns[0].levels == ("twice",)


@pytest.mark.parametrize("seed", range(5))
def test_a_capped_vocabulary_is_exact_wherever_partitions_end(seed, monkeypatch):
    monkeypatch.setattr(vocabulary, "N_COUNTERS", 80)
    monkeypatch.setattr(vocabulary, "MAX_LEVELS", 10 + 5 * seed)
    monkeypatch.setattr(vocabulary, "_ROWS_PER_COUNT", 700)
    random = np.random.default_rng(seed)
    table = frame(random.zipf(1.3, 3000).astype(str))
    ranked = sorted((-count, level) for level, count in table.x.value_counts().items())
    expected = [level for count, level in ranked if -count > 3000 // 81][: 10 + 5 * seed]
    for blocks in ([table], cut(table.sort_values("x"), *np.sort(random.integers(0, 3000, 9)))):
        passes = []
        assert fit(*blocks, passes=passes).columns[0].levels == tuple(sorted(expected))
        assert len(passes) == 2


def test_plain_numbers_need_no_pass_and_no_copy():
    array, passes = np.random.default_rng(0).random((5, 3), np.float32), []
    for block in (array, pd.DataFrame(array, copy=False)):
        assert np.shares_memory(fit(block, passes=passes).encode(block), array)
    assert not passes
    assert fit(array).encode(np.full((1, 3), 2**24 + 1, np.int32))[0, 0] == 2**24 + 1


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, scipy.sparse.csr_array])
def test_wide_blocks_give_each_column(store):
    array = np.random.default_rng(0).integers(0, 3, (700, 300), dtype=np.uint8)
    schema = fit(store(array))
    assert_array_equal(np.vstack([band for _, band in schema.encode_bands(store(array))]), array.T)
    assert_array_equal(schema.encode(store(array)), array)


def test_columns_are_matched_by_name():
    table = pd.DataFrame({"age": [1.0], "size": [2.0]})
    schema = fit(table)
    for extra in (0.5, "text"):
        assert schema.encode(table.assign(e=extra)[["size", "e", "age"]]).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="no column 'age' .did you mean 'Age'"):
        schema.check(table.rename(columns={"age": "Age"}))
    with pytest.raises(ValueError, match="duplicate columns named 'age'"):
        schema.check(table[["age", "age", "size"]])
    with pytest.raises(ValueError, match="X has 3 features, but .* is expecting 2"):
        schema.check(np.empty((0, 3)))


def test_values_that_are_not_features_are_refused():
    with pytest.raises(ValueError, match="'x': Complex data not supported"):
        fit(frame([1j]))
    with pytest.raises(TypeError, match="'x'.*not list"):
        fit(frame([[1, 2]]))
    with pytest.raises(ValueError, match="'x': it mixes dates"):
        fit(frame([dt.date.min, 3]))


def test_a_damaged_description_is_refused_or_still_encodes():
    table = pd.DataFrame({kind: tables[0].x for kind, (tables, _) in STORAGES.items()})
    good = fit(table).with_text_formats({"text": "text"}).to_dict()
    junk = [None, 1, True, "", "../x", "date", "category", [], ["a", "a"], [[1]], {}, {"a": 1}]
    places = [(None, key) for key in good]
    places += [(at, key) for at, column in enumerate(good["columns"]) for key in column]
    n_refused = 0
    for at, key in places:
        for value in junk:
            data = copy.deepcopy(good)
            (data if at is None else data["columns"][at])[key] = value
            try:
                schema = Schema.from_dict(data)
                assert schema.encode(table).shape == (3, len(schema.n_levels))
            except ValueError:
                n_refused += 1
    assert n_refused > 0.9 * len(places) * len(junk)


@pytest.mark.parametrize("levels", [(0, 2, 3, 9), (5, 10**6), (-2, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_integer_codes_match_exactly_whatever_their_spread(levels, dtype):
    odd = [np.nan, np.inf, -np.inf, 2.5, -0.0] if dtype is not np.int64 else [2**62, -(2**62)]
    values = np.array([*range(-40, 40), 10**6, *odd], dtype)
    schema = Schema((Column(0), Column(1, "category", levels=levels)), is_named=False)
    encoded = schema.encode(np.column_stack([values, values]))
    expected = [levels.index(value) if value in levels else np.nan for value in values.tolist()]
    assert_array_equal(encoded[:, 1], expected)
    assert_array_equal(encoded[:, 0], values)
