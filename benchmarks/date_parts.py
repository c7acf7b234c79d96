"""Which calendar parts forecast best: later months of flights, and series with a trend.

python -m benchmarks.date_parts DATA_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from daskforest import RandomForestClassifier, RandomForestRegressor

CYCLES = ["weekday", "time of day"]
CHOICES = {
    "the date column itself": ["date"],
    "timestamp": ["timestamp"],
    "weekday, time of day": CYCLES,
    "timestamp, weekday, time of day": ["timestamp", *CYCLES],
    "year, month, weekday, time of day": ["year", "month", *CYCLES],
    "year, month, day, weekday, time of day": ["year", "month", "day", *CYCLES],
}


def calendar(dates: pd.Series) -> pd.DataFrame:
    parts = {name: getattr(dates.dt, name) for name in ("year", "month", "day")}
    parts["timestamp"] = (dates - dates.min()).dt.total_seconds()
    parts["time of day"] = dates.dt.hour + dates.dt.minute / 60
    return pd.DataFrame({"date": dates, "weekday": dates.dt.day_of_week, **parts})


def flights_auc(flights: pd.DataFrame, parts: list[str], settings: dict) -> float:
    """Trained on January to September, and scored on the rest."""
    dates = calendar(pd.to_datetime(flights[["year", "month", "day", "hour", "minute"]]))
    X = flights[["carrier", "origin", "dest", "distance"]].join(dates[parts])
    y, past = flights.arr_delay > 15, flights.month <= 9
    model = RandomForestClassifier(**settings).fit(X[past], y[past])
    return roc_auc_score(y[~past], model.predict_proba(X[~past])[:, 1])


def series_rmse(n_days: int, parts: list[str], settings: dict) -> float:
    """A trend, a yearly, a weekly and a daily cycle, and unit noise. The last fifth is scored."""
    table = calendar(pd.Series(pd.date_range("2020-01-01", periods=n_days * 24, freq="h")))
    days = table.timestamp / 86400
    y = 12 * days / n_days + 2 * np.sin(2 * np.pi * days / 365.25) + 2 * np.sin(2 * np.pi * days)
    y += 2 * (table.weekday > 4) + np.random.default_rng(0).normal(size=len(table))
    past = days < 0.8 * n_days
    model = RandomForestRegressor(**settings).fit(table[parts][past], y[past])
    return root_mean_squared_error(y[~past], model.predict(table[parts][~past]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trees", type=int, default=30)
    arguments = parser.parse_args()
    settings = {"n_estimators": arguments.trees, "min_samples_leaf": 5, "random_state": 0}
    flights = pd.read_parquet(arguments.data / "flights.parquet").dropna(subset="arr_delay")
    print("| Parts | Flights, AUC | 90 days, RMSE | 4 years, RMSE |\n|---|---|---|---|")
    for name, parts in CHOICES.items():
        errors = " | ".join(f"{series_rmse(n_days, parts, settings):.2f}" for n_days in (90, 1461))
        print(f"| {name} | {flights_auc(flights, parts, settings):.3f} | {errors} |", flush=True)


if __name__ == "__main__":
    main()
