import datetime as dt
import gzip
import zipfile
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskforest.cluster.runner import Runner
from daskforest.io.options import ReadOptions
from daskforest.io.source import Source


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.fixture
def hive(tmp_path):
    root = tmp_path / "run=1" / "sales"
    for month in (1, 2, 10):
        write(root / f"month={month:02}" / "city=S%C3%A3o" / "part.parquet", x=[month * 100])
    (root / "_SUCCESS").touch()
    return root


def test_folder_keys_are_columns(read, hive):
    rows = [{"x": month * 100, "month": month, "city": "São"} for month in (1, 2, 10)]
    assert read(hive).to_dict("records") == rows
    assert read(hive / "month=10").to_dict("records") == rows[2:]
    assert read(hive / "month=0*").to_dict("records") == rows[:2]
    assert (
        read(f"file://{hive}/month=02/city=S%C3%A3o/part.parquet").to_dict("records") == rows[1:2]
    )


@pytest.mark.parametrize("filters", [(), ("month > 1",), ("x < 500",)])
@pytest.mark.parametrize("name", ["x", "month"])
def test_one_column_alone_has_the_same_rows(hive, name, filters):
    source = Source(Runner(), [str(hive)], ReadOptions(filters=filters))
    whole = source.select(source.names)
    pd.testing.assert_frame_equal(
        whole.only(name).to_frame().compute(), whole.to_frame().compute()[[name]]
    )


def test_a_filter_on_keys_leaves_other_files_unopened(read, hive):
    (hive / "month=01" / "city=S%C3%A3o" / "part.parquet").write_bytes(b"torn")
    assert read(hive, filters=("month > 1 and x < 500",)).x.tolist() == [200]
    with pytest.raises(ValueError, match="Cannot read month=01"):
        read(hive)


@pytest.mark.parametrize("pattern", ["**", "**/*.parquet", "*/*.parquet"])
def test_a_glob_reads_each_visible_file_once(read, tmp_path, pattern):
    write(tmp_path / "sales.parquet" / "part.parquet", x=[1])
    write(tmp_path / "_temporary" / "part.parquet", x=[2])
    assert read(tmp_path / pattern).x.tolist() == [1]
    assert read(tmp_path / "_temporary" / "*.parquet").x.tolist() == [2]


def test_the_last_ending_gives_the_format(read, tmp_path):
    for name in ("sales.xlsx.csv", "sales.json.gz"):
        (tmp_path / name).write_text("x\n1\n")
    assert read(tmp_path / "sales.xlsx.csv").x.tolist() == [1]
    with pytest.raises(ValueError, match="neither Parquet nor CSV"):
        read(tmp_path / "sales.json.gz")


def test_files_come_in_natural_order_with_one_type(tmp_path):
    write(tmp_path / "part.10.parquet", x=[0.5], y=pa.array(["b"]).dictionary_encode())
    write(tmp_path / "part.2.parquet", y=["a"], x=[2])
    write(tmp_path / "part.3.parquet", x=[None], y=[None])
    frame = Source(Runner(), [str(tmp_path)], ReadOptions()).select(["x", "y"]).to_frame()
    assert frame.npartitions == 3
    assert frame.compute().dropna().to_numpy().tolist() == [[2.0, "a"], [0.5, "b"]]


@pytest.mark.parametrize(
    ("other", "message"), [({"x": ["a"]}, "disagree on column 'x'"), ({"y": [1]}, "has no column")]
)
def test_files_that_disagree_are_refused(read, tmp_path, other, message):
    write(tmp_path / "a.parquet", x=[1])
    write(tmp_path / "b.parquet", **other)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


def test_markers_and_types_apply_to_parquet_too(read, tmp_path):
    write(tmp_path / "a.parquet", n=[-999, 1], text=["?", " a"], day=["?", "2020-01-31"])
    table = read(tmp_path, missing=("?", "-999"), types={"day": "date"})
    assert table.iloc[0].isna().all()
    assert table.iloc[1].tolist() == [1, " a", pd.Timestamp("2020-01-31")]


def test_archives(read, tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    (tmp_path / "a.parquet.gz").write_bytes(gzip.compress((tmp_path / "a.parquet").read_bytes()))
    assert read(tmp_path / "a.parquet.gz").x.tolist() == [1]
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.csv", "x\n2\n")
    assert read(tmp_path / "b.zip").x.tolist() == [2]
    with zipfile.ZipFile(tmp_path / "b.zip", "a") as archive:
        archive.writestr("c.csv", "x\n3\n")
    with pytest.raises(ValueError, match="holds 2 files"):
        read(tmp_path / "b.zip")


@pytest.fixture
def shop(tmp_path):
    columns = {
        "row": [0, 1, 2],
        "unit price": [Decimal("1.5"), None, Decimal(3)],
        "city": pa.array(["a=b", "c", None]).dictionary_encode(),
        "day": [dt.date(2020, 1, 1), dt.date(2020, 6, 1), None],
        "at": pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        "ok": [True, False, None],
        "size": pd.Categorical(["S", "L", "M"], ["S", "M", "L"], ordered=True),
        "note": pa.array(["a", "b", None], pa.string_view()),
        "blank": [None] * 3,
    }
    write(tmp_path / "shop.parquet", **columns)
    return tmp_path / "shop.parquet"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("0 < row <= 2 and not row = 1", [2]),
        ("`unit price` != 3", [0]),
        ("`unit price` is None or city == 'a=b'", [0, 1]),
        ("city not in ('c', 'd')", [0]),
        ("day > '2020-03-01'", [1]),
        ("at >= '2020-01-02'", [1, 2]),
        ("not ok", [1]),
        ("ok == true", [0]),
        ("size >= 'M'", [1, 2]),
        ("note == 'b'", [1]),
        ("blank > 1 or row == 2", [2]),
    ],
)
def test_filters(read, shop, text, rows):
    assert read(shop, filters=(text,)).row.tolist() == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print(row)", "Compare columns with values"),
        ("day > 2020-03-01", "Quote text and dates"),
        ("cty == 'c'", "did you mean 'city'"),
        ("row == '1'", "compare it with a number"),
        ("day > 'soon'", "Column 'day'"),
    ],
)
def test_bad_filters(read, shop, text, message):
    with pytest.raises(ValueError, match=message):
        read(shop, filters=(text,))
