import bz2
import csv
import gzip
import io
import lzma
import random
import unicodedata

import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from daskforest.io import csv_pieces

CLEAN = (
    "day,city,code,price,n,ok\n"
    "2020-01-31,Zürich,007,1234.5,1,true\n"
    "2020-02-03,NA,120,-0.25,,false\n"
    "2021-12-04,São Paulo,120,,3000,true\n"
)
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def respelt(text=CLEAN, **changes):
    for old, new in changes.values():
        text = text.replace(old, new)
    return text


def dates(*spellings):
    return respelt(**{row[0]: (row[0], new) for row, new in zip(ROWS[1:], spellings, strict=True)})


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_FORMS = {
    "decimal commas": GERMAN,
    "thousands points": respelt(GERMAN, a=("1234", "1.234"), b=("3000", "3.000")),
    "thousands commas": respelt(a=("1234.5", '"1,234.5"'), b=("3000", '"3,000"')),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "split accents": unicodedata.normalize("NFD", CLEAN),
    "empty rows": CLEAN.replace("false\n", "false\n\n  \n,,,,,\n") + ",,,,,\n\n",
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,,,,,\nSource:,shop,,,,\n,,,,,\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "row index": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
    "all quoted": "\n".join(",".join(f'"{cell}"' for cell in row) for row in ROWS),
    "markers": respelt(a=(",,3000", ",n/a,3000"), b=(",,false", ",NA,FALSE")),
    "day first": dates("31/01/2020", "03/02/2020", "04/12/2021"),
    "month first": dates("1/31/20", "2/3/20", "12/4/21"),
    "month names": dates("31-Jan-20", "3 February 2020", "04 DEC 2021"),
}


def test_columns_get_their_types(read_text):
    table = read_text(CLEAN)
    assert table.iloc[0].tolist() == [pd.Timestamp("2020-01-31"), "Zürich", "007", 1234.5, 1, True]
    assert table.city[1] == "NA"
    assert table.isna().sum().tolist() == [0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_saved_form_reads_as_the_clean_file(read_text, form):
    table = read_text(SAVED_FORMS[form])
    assert_frame_equal(table.astype({"n": "Float64"}), read_text(CLEAN).astype({"n": "Float64"}))


@pytest.mark.parametrize(
    ("content", "message", "options", "first"),
    [
        (
            "x\n03/04/2020\n",
            "--date-order dmy or mdy",
            {"date_order": "dmy"},
            pd.Timestamp("2020-04-03"),
        ),
        ("x\n01/02/13\n", "--date-order", {"date_order": "ymd"}, pd.Timestamp("2001-02-13")),
        ("x\n01/02/13\n", "--date-order", {"date_order": "dmy"}, pd.Timestamp("2013-02-01")),
        ("x\n01/02/13\n", "--date-order", {"date_order": "mdy"}, pd.Timestamp("2013-01-02")),
        ("x\n1\n2\n?\n", r"has '\?'.*--missing", {"missing": ("?",)}, 1),
        ("x\n1\n2\nb\n", "--type 'x=text'", {"types": {"x": "text"}}, "1"),
        ("x\n$1.50\n$2\n", "Remove the units", {"types": {"x": "text"}}, "$1.50"),
        ("x\n1\n2\n(3)\n", "Remove the units and signs", {"types": {"x": "text"}}, "1"),
        ("x;y\n1.234;a\n", "--decimal", {"decimal": ","}, 1234),
        ("x\ty\n1,234\ta\n", "--decimal", {"decimal": ","}, 1.234),
        ("x,y\na,1\nb,2\nTotal,3\n", "--footer-rows", {"footer_rows": 1}, "a"),
        ("x\n1,5\n2,5\n", "--delimiter", {"delimiter": ";"}, 1.5),
        (b"x\n\x81\x98\n", "--encoding", {"encoding": "cp866"}, "БШ"),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read_text, content, message, options, first):
    with pytest.raises(ValueError, match=message):
        read_text(content)
    assert read_text(content, **options).x[0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n3,4\n5\n", "this row has 1"),
        ('a,b\n1,2\n3,"4\n5,6\n', "never closed"),
        ("a,a\n1,2\n", "duplicate columns named 'a'"),
        ("a\n2020-01-01\n2020-01-02\n2020-02-30\n", "has '2020-02-30'"),
        ("a\n2020-01-01 10:00Z\n2020-01-01 10:00\n", "with and without a time zone"),
    ],
)
def test_a_broken_file_is_refused(read_text, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(content)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1/31/2020 12:05 AM", pd.Timestamp("2020-01-31 00:05")),
        ('"Jan 31, 2020 1:05:09.25 pm"', pd.Timestamp("2020-01-31 13:05:09.25")),
        ("2020-01-31T23:00:00-03:30", pd.Timestamp("2020-01-31 23:00-03:30")),
        ("31.01.2020 23:00 UTC", pd.Timestamp("2020-01-31 23:00Z")),
        ("8:30", pd.Timedelta(minutes=510)),
        ("2 days 00:00:01", pd.Timedelta(days=2, seconds=1)),
        ("1.2.10", "1.2.10"),
        ("a\0b", "a\0b"),
        ("9007199254740993", 9007199254740993),
        ("12345678901234567890", "12345678901234567890"),
        ("−1.5E+03", -1500),
    ],
)
def test_spellings(read_text, text, value):
    found = read_text(f"x,y\n{text},0\n,0\n").x
    assert (found[0], getattr(found[0], "hour", 0)) == (value, getattr(value, "hour", 0))
    assert pd.isna(found[1])


@pytest.mark.parametrize(
    "expected", [None, "text", "number:comma", "date:dmy", "boolean", "duration"]
)
def test_an_empty_column_suits_any_format(read_text, expected):
    assert read_text("x,y\n,1\n", expected and {"x": expected}).x.isna().all()


def test_types_are_decided_over_the_whole_column(read_text, monkeypatch):
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 2**14)
    rows = "a,b,c,d,e\n" + "1,1,7,01/02/2020,x\n" * 5000 + "1.5,,007,13/02/2020,é\n"
    table = read_text(rows.encode("cp1252"))
    assert table.iloc[0].tolist() == [1, 1, "7", pd.Timestamp("2020-02-01"), "x"]
    assert table.iloc[-1].dropna().tolist() == [1.5, "007", pd.Timestamp("2020-02-13"), "é"]


def test_a_models_formats_are_imposed(read_text):
    expected = {"code": "text", "day": "date:dmy", "n": "number:comma"}
    table = read_text("code;day;n\n120;03/04/2020;1.234\n", expected)
    assert table.iloc[0].tolist() == ["120", pd.Timestamp("2020-04-03"), 1234]
    assert read_text("day,n\n2020-04-03,0.5\n", expected).iloc[0].tolist() == [table.day[0], 0.5]
    with pytest.raises(ValueError, match="'day'.*--date-order"):
        read_text("day\n04/13/2020\n", expected)
    with pytest.raises(ValueError, match="'n' should hold numbers, but has 'many'"):
        read_text("n\nmany\n", expected)


def test_one_bad_date_does_not_put_the_year_first(read_text):
    with pytest.raises(ValueError, match="has '30/02/13'"):
        read_text("day\n01/02/13\n30/02/13\n", {"day": "date:dmy"})


COMPRESSORS = {
    "csv": bytes,
    "csv.gz": gzip.compress,
    "CSV.BZ2": bz2.compress,
    "csv.xz": lzma.compress,
    "csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize(("seed", "ending"), list(enumerate(COMPRESSORS)))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_pieces_never_cut_a_row(read, tmp_path, monkeypatch, seed, ending, encoding):
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 97 + seed)
    chance = random.Random(seed)
    cells = ['"a\nb"', '"a,""b""\r\n,c"', '5" disk', "é", '"""x"', "plain"]
    text = "x,y\r\n" + "".join(
        f"{chance.choice(cells)},{chance.choice(cells)}\r\n" for _ in range(150)
    )
    path = tmp_path / f"data.{ending}"
    path.write_bytes(COMPRESSORS[ending](text.encode(encoding)))
    assert read(path).to_numpy().tolist() == list(csv.reader(io.StringIO(text, newline="")))[1:]
