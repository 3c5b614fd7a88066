"""The folder of baselines, objects and cached results."""
