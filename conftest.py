"""Keeps `pytest --halide-tune .` to the examples. The others here are meant to fail, to be timed, or for CMake."""

collect_ignore = ["benchmarks", "example_model", "example_project", "tests/awkward_generators", "pytest_halide_tune"]
