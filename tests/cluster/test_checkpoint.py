"""Resuming a fit from the trees that it stored."""

import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.base import clone

from daskforest import RandomForestClassifier
from daskforest.cluster.collect import Collector
from tests.support import assert_same_forest, make_frame

FRAME, _, LABELS = make_frame(600)
MODEL = RandomForestClassifier(6, oob_score=True, random_state=0)

KILLED_AT_THE_FOURTH_TREE = """
import os, signal, sys
from daskforest import RandomForestClassifier
from tests.support import make_frame

def sync(_, calls=[]):
    calls.append(None)
    if len(calls) == 5:
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = sync
X, _, y = make_frame(600)
RandomForestClassifier(6).fit(X, y, checkpoint=sys.argv[1])
"""


@pytest.fixture(scope="module")
def expected():
    return clone(MODEL).fit(FRAME, LABELS)


@pytest.fixture
def grown(monkeypatch):
    """The numbers of the trees that are grown."""
    numbers, receive = [], Collector.receive
    monkeypatch.setattr(Collector, "receive", lambda *a: (numbers.append(a[1]), receive(*a)))
    return numbers


def test_a_killed_client_without_a_seed_resumes(tmp_path, grown):
    command = [sys.executable, "-c", KILLED_AT_THE_FOURTH_TREE, tmp_path]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*.partial"))) == 1
    model = RandomForestClassifier(6).fit(FRAME, LABELS, checkpoint=tmp_path)
    assert grown == [3, 4, 5]
    assert not list(tmp_path.glob("*.partial"))
    seed = model.forest_.training.bagging.seed
    assert_same_forest(model, RandomForestClassifier(6, random_state=seed).fit(FRAME, LABELS))


def test_torn_and_misplaced_files_are_grown_again(expected, tmp_path, grown):
    clone(MODEL).fit(FRAME, LABELS, checkpoint=tmp_path)
    claim, *trees = sorted(tmp_path.iterdir())
    claim.write_bytes(b"")
    trees[0].write_bytes(trees[0].read_bytes()[:-40])
    flipped = bytearray(trees[2].read_bytes())
    flipped[len(flipped) // 2] ^= 1
    trees[2].write_bytes(flipped)
    shutil.copy(trees[3], trees[4])
    grown.clear()
    model = clone(MODEL).set_params(random_state=None).fit(FRAME, LABELS, checkpoint=tmp_path)
    assert grown == [0, 2, 4]
    assert_same_forest(model, expected)
    assert model.oob_score_ == expected.oob_score_


def test_a_checkpoint_resumes_under_another_plan_and_with_more_trees(expected, client, grown):
    url = f"memory://{uuid.uuid4().hex}"  # which the workers cannot see
    clone(MODEL).set_params(n_estimators=4).fit(FRAME, LABELS, checkpoint=url)
    with dask.config.set({"daskforest.task-memory": "40kB"}):
        model = clone(MODEL).set_params(oob_score=False)
        model.fit(dd.from_pandas(FRAME, 2), LABELS, checkpoint=url)
    assert sorted(grown) == list(range(6))
    assert_same_forest(model, expected)


@pytest.mark.parametrize(
    ("parameters", "X", "y", "weights", "difference"),
    [
        ({}, FRAME[::-1], LABELS[::-1], None, "data"),
        ({}, FRAME.assign(a=FRAME.a.mask(FRAME.index == 7, 0.5)), LABELS, None, "data"),
        ({}, FRAME, np.roll(LABELS, 1), None, "data"),
        ({}, FRAME, np.char.upper(LABELS), None, "data"),
        ({}, FRAME, LABELS, np.arange(600), "data"),
        ({"class_weight": "balanced"}, FRAME, LABELS, None, "weights"),
        ({"min_samples_leaf": 2}, FRAME, LABELS, None, "parameters"),
        ({"max_samples": 0.5}, FRAME, LABELS, None, "parameters"),
        ({"random_state": 1}, FRAME, LABELS, None, "seed"),
    ],
)
def test_another_fit_is_refused(tmp_path, parameters, X, y, weights, difference):
    clone(MODEL).fit(FRAME, LABELS, checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"differs in its [a-z ]*{difference}"):
        clone(MODEL).set_params(**parameters).fit(X, y, weights, checkpoint=tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_refused_fit_leaves_no_folder_and_a_file_is_not_one(tmp_path):
    with pytest.raises(ValueError, match="inconsistent numbers"):
        clone(MODEL).fit(FRAME, LABELS[1:], checkpoint=tmp_path / "trees")
    assert not list(tmp_path.iterdir())
    (tmp_path / "trees").write_text("notes")
    with pytest.raises(NotADirectoryError, match="is a file"):
        clone(MODEL).fit(FRAME, LABELS, checkpoint=tmp_path / "trees")


def test_workers_that_cannot_see_the_checkpoint(expected, client, caplog):
    X, url = dd.from_pandas(FRAME, 2), f"memory://{uuid.uuid4().hex}"
    model = clone(MODEL).fit(X, LABELS, checkpoint=url)
    assert model.predict(X).compute().tolist() == expected.predict(FRAME).tolist()

    with dask.config.set({"daskforest.client-memory": "10kB"}):
        model.set_params(oob_score=False).fit(X, LABELS, checkpoint=url)
    assert f"its trees stay in {url}" in caplog.text
    with pytest.raises(FileNotFoundError, match="storage that the client and all workers share"):
        model.predict(X).compute()
