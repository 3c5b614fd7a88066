"""Generators that are written in C++."""
