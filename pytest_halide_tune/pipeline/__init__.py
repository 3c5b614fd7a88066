"""A pipeline as data: its arguments, Funcs and schedule, and the schedule as source. Nothing here needs Halide."""
