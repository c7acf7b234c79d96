"""Columns of every kind through the estimators, from pandas and from Dask."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor


def test_a_mixed_table_gives_one_forest_from_pandas_and_from_parquet(tmp_path):
    random, n_rows = np.random.default_rng(0), 300
    numbers = pd.Series(random.integers(0, 500, n_rows))
    when = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(numbers * 31, "h")
    X = pd.DataFrame(
        {
            "text": random.choice(["a", "b", None], n_rows),
            "size": pd.Categorical(random.choice(["S", "M", "L"], n_rows), ["S", "M", "L"], True),
            "flag": (numbers > 99).astype("boolean").mask(numbers < 9),
            "count": numbers.astype("Int32").mask(numbers > 450),
            "price": [Decimal(int(number)) / 100 for number in numbers],
            "when": when,
            "day": when.dt.date,
            "wait": when - when.min(),
            "nothing": None,
            "id": [f"row {row}" for row in range(n_rows)],
        }
    )
    y = numbers + 300 * (X.text == "a") + random.normal(size=n_rows)
    X.to_parquet(tmp_path / "x.parquet", row_group_size=70)
    lazy = dd.read_parquet(tmp_path / "x.parquet", split_row_groups=True)
    here, there = (RandomForestRegressor(5, random_state=0).fit(table, y) for table in (X, lazy))
    assert here.schema_ == there.schema_
    assert len(here.feature_importances_) == X.shape[1]
    assert_array_equal(there.predict(lazy).compute(), here.predict(X))
    assert_array_equal(
        [here.predict(X[row : row + 1])[0] for row in range(20)], here.predict(X)[:20]
    )


def test_partitions_may_code_their_categories_differently():
    table = pd.DataFrame({"x": list("abab" * 5 + "cbcb" * 5)})
    lazy = dd.from_pandas(table, npartitions=2).astype("category")
    model = RandomForestClassifier(5, random_state=0).fit(lazy, table.x == "b")
    asked = pd.DataFrame({"x": pd.Categorical(["a", "b", "c"], ["c", "b", "a"])})
    assert model.predict(asked).tolist() == [False, True, False]
