"""One partition of a table: its schema, encoding and binning."""
