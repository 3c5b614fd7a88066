"""Families of whole GPU kernels."""
