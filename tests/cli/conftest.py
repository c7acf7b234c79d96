import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from daskforest.cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. The first argument is split at spaces."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more, status=0):
        found = main([*command.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(
            out=out, err=err, data=json.loads(out) if "--json" in command else None
        )

    return run


@pytest.fixture
def orders(tmp_path):
    """A table in orders.parquet and orders.csv. `late` depends on `shop` and `price`."""
    random, n_rows = np.random.default_rng(0), 400
    table = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "shop": random.choice(["007", "120", "7"], n_rows),
            "city": random.choice(["Köln", "Zürich"], n_rows),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 300, n_rows), "D"),
            "price": random.normal(50, 10, n_rows).round(2),
        }
    )
    risk = 2 * (table.shop == "007") + (table.price - 50) / 10 + random.normal(size=n_rows)
    table["late"] = pd.Series(np.where(risk > 1, "yes", "no")).mask(table.id % 40 == 0)
    table.to_parquet(tmp_path / "orders.parquet", row_group_size=50)
    table.to_csv(tmp_path / "orders.csv", index=False)
    return table
