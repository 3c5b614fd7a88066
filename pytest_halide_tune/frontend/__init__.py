"""From the user's files to a Halide pipeline, and from that to an object file."""
