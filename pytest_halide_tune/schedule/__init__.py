"""A schedule as data: as a loop tree, as scheduling calls and as source. Nothing here needs Halide."""
