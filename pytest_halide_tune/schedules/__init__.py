"""Schedules as data, so that they can be edited and replayed in either language. Nothing here needs Halide."""
