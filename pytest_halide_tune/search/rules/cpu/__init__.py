"""Families of whole root stages for the CPU."""
