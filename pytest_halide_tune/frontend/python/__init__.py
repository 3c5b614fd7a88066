"""Generators that are written in Python."""
