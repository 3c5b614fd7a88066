"""--halide-ray: the same jobs, on a Ray cluster. The only importer of Ray."""
