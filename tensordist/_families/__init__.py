"""The families, in groups that share their mathematics."""
