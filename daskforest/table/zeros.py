"""Bands that are mostly zeros, squeezed so that sorting and binning skip the zeros."""

from typing import NamedTuple

import numpy as np

_LEAST_CELLS, _SAMPLED, _MOST_SHARE = 2**14, 61, 1 / 10


class Squeezed(NamedTuple):
    """Each feature's other values, then at least one zero: the same set of values in less room."""

    values: np.ndarray
    features: np.ndarray  # of each value that is not zero
    rows: np.ndarray
    places: np.ndarray  # in its line of `values`

    def spread(self, results: np.ndarray, target: np.ndarray) -> None:
        """From a result for each of `values` to one for each cell of the band."""
        target[:] = results[:, -1:]
        target[self.features, self.rows] = results[self.features, self.places]


def squeeze(band: np.ndarray) -> Squeezed | None:
    """From features x rows. None where it would not pay."""
    sample, n_rows = band[:, ::_SAMPLED], band.shape[1]
    if band.size < _LEAST_CELLS or np.count_nonzero(sample != 0) > _MOST_SHARE * sample.size:
        return None
    features, rows = np.divmod(np.flatnonzero(band != 0), n_rows)
    starts = features.searchsorted(np.arange(len(band) + 1))
    longest = int((starts[1:] - starts[:-1]).max())
    if longest == n_rows:
        return None
    values = np.zeros((len(band), longest + 1), band.dtype)
    places = np.arange(len(rows)) - starts[features]
    values[features, places] = band[features, rows]
    return Squeezed(values, features, rows, places)
