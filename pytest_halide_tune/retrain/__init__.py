"""--halide-retrain: samples, training, and the races that new weights must win."""
