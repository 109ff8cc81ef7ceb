"""Speed, as ratios to peers in the same process. Run `python -m benchmarks`."""
