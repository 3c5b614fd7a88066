"""Timing calls, stages and memory."""
