import pandas as pd
import pytest

from daskforest.cluster.runner import Runner
from daskforest.io.options import ReadOptions
from daskforest.io.source import Source


@pytest.fixture
def read():
    """Reads every column at a location, as the command line would."""

    def read(location, expected=None, **options):
        source = Source(Runner(), [str(location)], ReadOptions(**options), expected)
        selection = source.select(source.names)
        return pd.concat(map(selection.read, selection.pieces), ignore_index=True)

    return read


@pytest.fixture
def read_text(read, tmp_path):
    def read_text(content, expected=None, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, expected, **options)

    return read_text
