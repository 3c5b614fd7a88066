"""Calling and timing compiled pipelines."""
