"""One adapter for each system. benchmarks/child.py says what an adapter provides."""
