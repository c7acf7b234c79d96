import os
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import daskforest
from daskforest.cli import connecting
from daskforest.cluster.runner import Runner
from daskforest.io import csv_pieces, parquet
from daskforest.io.options import ReadOptions
from daskforest.io.source import Source

FEATURES = ["shop", "city", "day", "price"]
SETTINGS = "--target late --drop id --trees 8 --seed 1 --model m"


@pytest.fixture
def model(run, orders):
    """The library's own fit, saved as `m`."""
    rows = orders.dropna()
    model = daskforest.RandomForestClassifier(8, random_state=1).fit(rows[FEATURES], rows.late)
    model.save("m")
    return model


@pytest.mark.parametrize("data", ["orders.parquet", "orders.csv", "german.csv"])
def test_train_gives_the_librarys_forest(run, orders, model, data):
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    orders.to_csv("german.csv", index=False, **german)
    report = run(f"train {data} {SETTINGS}")
    assert_array_equal(daskforest.load("m").predict_proba(orders), model.predict_proba(orders))
    for phrase in ("classification", "leaving out 10", "category, 3 levels", "log_loss"):
        assert phrase in report.out
    assert "--validate" in report.err


def test_train_passes_on_parameters_weights_and_groups(run, orders):
    options = "--features shop,id --categorical id --weight price --group day --max-depth 3"
    report = run(
        f"train orders.csv --target late --trees 8 --seed 1 --model m {options} --json"
    ).data
    rows = orders.dropna()
    expected = daskforest.RandomForestClassifier(
        8, random_state=1, max_depth=3, categorical_features=["id"]
    )
    expected.fit(rows[["shop", "id"]], rows.late, rows.price, rows.day)
    assert_array_equal(daskforest.load("m").predict_proba(orders), expected.predict_proba(orders))
    assert report["columns"] == run("describe m --json").data["columns"]
    assert "max_depth=3" in run("describe m").out


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ("--target price", None),
        ("--target stars", [1, 2]),
        ("--target stars --task regression", None),
    ],
)
def test_the_task_follows_the_target(run, orders, options, classes):
    orders.assign(stars=np.resize([1, 2, np.nan], len(orders))).to_parquet("d.parquet")
    found = run(f"train d.parquet {options} --trees 2 --model m --json").data["classes"]
    assert repr(found) == repr(classes)


def test_row_numbers_and_leaks_are_pointed_out(run, orders):
    orders.assign(refund=(orders.late == "yes") * orders.price).to_parquet("d.parquet")
    notes = run("train d.parquet --target late --trees 8 --model m --json").data["warnings"]
    assert [note.split(" ")[1:3] for note in notes[:-1]] == [
        ["'id'", "looks"],
        ["'refund'", "alone"],
    ]


def test_validation_and_evaluate_agree_with_the_library(run, orders):
    split = ["--filter", "id < 300", "--validate", "orders.csv", "--validate-filter", "id >= 300"]
    report = run(f"train orders.parquet {SETTINGS} --json", *split).data
    model, rows = daskforest.load("m"), orders[300:].dropna()
    assert report["n_rows"] == len(orders[:300].dropna())
    assert report["out_of_bag"]["metrics"]["accuracy"] == pytest.approx(model.oob_score_)
    assert report["validation"]["metrics"]["accuracy"] == model.score(rows, rows.late)
    weighted = run("evaluate m orders.csv --filter id>=300 --weight price --json").data
    assert weighted["metrics"]["accuracy"] == pytest.approx(
        model.score(rows, rows.late, rows.price)
    )


@pytest.mark.parametrize("data", ["orders.parquet", "orders.csv"])
@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out.csv.gz"])
def test_predict_writes_rows_in_order(run, orders, model, monkeypatch, data, output):
    monkeypatch.setattr(parquet, "_PIECE_ROWS", 1)
    run(f"predict m {data} --output {output} --keep id shop --proba --threshold 0.25")
    read = pd.read_parquet if "parquet" in output else partial(pd.read_csv, dtype={"shop": str})
    no, yes = model.predict_proba(orders).T
    expected = orders[["id", "shop"]].assign(
        prediction=np.where(yes >= 0.25, "yes", "no"), proba_no=no, proba_yes=yes
    )
    assert_frame_equal(read(output), expected)


@pytest.mark.parametrize(
    ("data", "where"),
    [
        ("one-group.parquet", ""),
        ("packed.csv.gz", ""),
        ("utf-16.csv", ""),
        ("one-group.parquet", "--workers 1"),
    ],
)
def test_a_file_that_cannot_be_cut_is_scored_in_small_steps(
    run, orders, model, monkeypatch, data, where
):
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 200)
    monkeypatch.setattr(parquet, "_PIECE_ROWS", 7)
    monkeypatch.setattr(parquet, "_LONG_ROWS", 50)
    orders.to_parquet("one-group.parquet")
    orders.to_csv("packed.csv.gz", index=False)
    orders.to_csv("utf-16.csv", index=False, encoding="utf-16")
    source = Source(Runner(), [data], ReadOptions())
    assert max(len(piece.read(["id"])) for piece in source.pieces) > 30
    assert max(len(step.read(["id"])) for step in source.select(["id"]).steps()) < 15

    run(f"predict m {data} {data} --output out.parquet --keep id --proba --filter id!=9 {where}")
    found, rows = pd.read_parquet("out.parquet"), pd.concat([orders.drop(9)] * 2)
    assert_array_equal(found.id, rows.id)
    assert_array_equal(found.proba_yes, model.predict_proba(rows)[:, 1])


def test_a_row_alone_is_read_as_in_training(run, orders):
    orders.to_csv("d.csv", index=False, date_format="%d/%m/%Y")
    run(f"train d.csv {SETTINGS}")
    Path("one.csv").write_text("price,day,city,shop\n50,03/04/2020,,120\n")
    gaps = run("predict m one.csv --output out.csv --proba --json").data["missing_or_unseen"]
    row = pd.DataFrame([["120", None, pd.Timestamp("2020-04-03"), 50]], columns=FEATURES)
    assert pd.read_csv("out.csv").proba_yes[0] == daskforest.load("m").predict_proba(row)[0, 1]
    assert gaps == [{"column": "city", "share": 1.0, "training_share": 0.0}]


def test_text_in_a_csv_cannot_run_as_a_formula(run, orders, model):
    texts = ["=1+1", "@x", "-5", "1.10"]
    orders[:4].assign(note=texts).to_csv("d.csv", index=False)
    run("predict m d.csv --output out.csv --keep note")
    assert pd.read_csv("out.csv").note.tolist() == ["'=1+1", "'@x", "-5", "1.10"]
    run("predict m d.csv --output out.csv --keep note --overwrite --raw-text")
    assert pd.read_csv("out.csv").note.tolist() == texts


def test_a_failed_run_changes_nothing(run, orders, model, monkeypatch):
    monkeypatch.setattr(parquet, "_PIECE_ROWS", 1)
    orders.assign(price=orders.price.mask(orders.id == 399, np.inf)).to_parquet(
        "d.parquet", row_group_size=20
    )
    Path("out.csv").write_text("old")
    before = sorted(os.listdir())
    assert "--overwrite" in run("predict m orders.csv --output out.csv", status=1).err
    assert "price" in run("predict m d.parquet --output out.csv --overwrite", status=1).err
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (before, "old")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train orders.csv --target lat --model n", "did you mean 'late'"),
        ("train none.csv --target late --model n", "Found no Parquet or CSV file"),
        ("train none.csv --target late --model nowhere/n", "folder does not exist"),
        ("train orders.csv --target late --model orders.parquet", "is not a model"),
        ("train orders.csv --target late --model n --task regression", "must hold numbers"),
        ("train orders.csv --target day --model n", "holds dates"),
        ("train orders.csv --target late --model n --filter id<0", "no rows"),
        ("train orders.csv --target late --model n --max-depth 0", "max_depth"),
        ("train orders.csv --target late --model n --positive maybe", "not one of"),
        ("train orders.csv --target late --model n --validate none.csv", "none.csv"),
        ("predict m orders.csv --output out.xlsx", "must end in"),
        ("predict m orders.csv --output orders.csv --overwrite", "one of the inputs"),
        ("predict m orders.csv --output out.csv --type price=text", "'price': it holds text"),
        ("predict orders.csv orders.csv --output out.csv", "not a daskforest file"),
        ("evaluate m orders.csv", "--target"),
        ("evaluate m orders.csv --scheduler-file none.json", "no scheduler file"),
    ],
)
def test_a_mistake_is_one_line(run, model, command, message):
    (line,) = run(command, status=1).err.splitlines()
    assert message in line
    assert sorted(os.listdir()) == ["m", "orders.csv", "orders.parquet"]


def test_an_input_is_recognised_under_any_spelling(run, orders, model, tmp_path):
    remote = f"memory://{tmp_path.name}/orders.csv"
    orders.to_csv(remote, index=False)
    for data, output in ("orders.csv", f"file://{tmp_path}/orders.csv"), (remote, remote):
        refusal = run("predict m --overwrite", data, "--output", output, status=1)
        assert "one of the inputs" in refusal.err


def test_columns_may_be_listed_with_commas_and_spaces(run, orders, model):
    run("predict m orders.csv --output out.csv --keep id, shop,city")
    assert list(pd.read_csv("out.csv")) == ["id", "shop", "city", "prediction"]


def test_a_silent_scheduler_is_an_error(run, model, monkeypatch):
    monkeypatch.setattr(connecting, "_CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "answered" in run(f"evaluate m orders.csv --scheduler {address}", status=1).err


def test_data_at_a_url(run, orders, model, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for name in ("orders.csv", "orders.parquet"):
                url = f"http://127.0.0.1:{server.server_port}/{name}?key=1"
                run(f"predict m {url} --output out.csv --overwrite")
                assert_array_equal(pd.read_csv("out.csv").prediction, model.predict(orders))
        finally:
            server.shutdown()


def test_clusters_give_the_same_answers(run, orders, model, cluster):
    assert "http://127.0.0.1:" in run(f"train orders.csv {SETTINGS} --workers 1 --no-oob").err
    for at in range(10):
        orders[at * 40 : at * 40 + 40].to_parquet(f"part-{at}.parquet")
    run(
        "predict m part-*.parquet --output out.parquet --proba --scheduler",
        cluster.scheduler_address,
    )
    assert_array_equal(pd.read_parquet("out.parquet").proba_yes, model.predict_proba(orders)[:, 1])


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "daskforest", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    assert "numpy" not in result.stderr
