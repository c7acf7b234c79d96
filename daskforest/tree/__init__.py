"""One tree on arrays: sampling, criteria, split finder, grower and traversal."""
