"""The command line on a cluster with mutual TLS, from the certificates that deploy/ makes."""

import subprocess
from pathlib import Path

import pytest
from distributed import LocalCluster, Security

from daskforest import load
from daskforest.cli import connecting
from daskforest.cli.main import main

ROOT = Path(__file__).parents[2]
OURS = "--tls-ca-file ours/ca.pem --tls-cert ours/cert.pem --tls-key ours/key.pem"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name in "ours", "theirs":
        subprocess.run([ROOT / "deploy" / "make-certs.sh", folder / name], check=True)
    return folder


@pytest.fixture(scope="module")
def address(folder):
    files = {
        f"tls_{role}_{kind}": str(folder / "ours" / f"{kind}.pem")
        for role in ("client", "scheduler", "worker")
        for kind in ("cert", "key")
    }
    security = Security(require_encryption=True, tls_ca_file=str(folder / "ours/ca.pem"), **files)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(security=security, protocol="tls", **options) as cluster:
        yield cluster.scheduler_address.removeprefix("tls://")


@pytest.fixture
def train(folder, address, monkeypatch):
    monkeypatch.chdir(folder)
    command = ["train", str(ROOT / "examples/penguins.csv"), "--target", "species", "--trees", "3"]
    return lambda options: main([*command, "--model", "m", *options.format(address).split()])


def test_a_client_with_a_certificate_trains_and_resumes_without_a_seed(train):
    seeds = set()
    for _ in range(2):
        assert train("--scheduler {} --checkpoint trees " + OURS) == 0
        seeds.add(load("m").forest_.training.bagging.seed)
    assert len(seeds) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scheduler tls://{}", "needs --tls-ca-file"),
        ("--scheduler tcp://{} " + OURS, "is not encrypted"),
        ("--scheduler {} " + OURS.replace("ours/ca", "theirs/ca"), "check the TLS certificates"),
        (
            "--scheduler {} " + OURS.replace("ours", "theirs").replace("theirs", "ours", 1),
            "check the",
        ),
        ("--scheduler {} " + OURS.replace("key.pem", "lost.pem"), "no TLS file ours/lost.pem"),
        ("--scheduler {} --tls-cert ours/cert.pem", "needs both"),
        (OURS, "are for --scheduler"),
    ],
)
def test_a_mistake_with_tls_is_named(train, options, message, capsys, monkeypatch):
    monkeypatch.setattr(connecting, "_CONNECT_SECONDS", 0.5)
    assert train(options) == 1
    assert message in capsys.readouterr().err
