"""Variants, and the front ends that turn a generator into an object file."""
