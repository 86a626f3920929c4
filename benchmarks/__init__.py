"""The side-by-side benchmark. Run it as `python -m benchmarks`."""
