"""Benchmarks. Run them with `python -m bench.NAME`; docs/benchmarks.md holds the results."""
