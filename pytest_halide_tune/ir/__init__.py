"""A pipeline as data: its arguments, Funcs and expressions, as the reader finds them. Nothing here needs Halide."""
