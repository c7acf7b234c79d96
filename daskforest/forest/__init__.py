"""The fitted forest as plain arrays, and its file format."""
