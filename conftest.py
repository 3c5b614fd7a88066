"""Keeps `pytest --halide-tune .` to the examples. The other generators here are meant to fail, or to be timed."""

collect_ignore = ["benchmarks", "tests/awkward_generators", "pytest_halide_tune"]
