"""True random forests on Dask."""

__version__ = "0.1.0"
