"""Dask graphs: prepare the table, grow the trees, map and reduce over partitions."""
