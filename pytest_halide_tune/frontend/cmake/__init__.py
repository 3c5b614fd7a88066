"""The Halide libraries of a CMake build: finding them, building their generators, and finding what they call."""
