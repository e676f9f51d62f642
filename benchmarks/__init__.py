"""Timings beside their baselines. Each `bench_*.py` has a `main()`; `make bench` runs them all."""
