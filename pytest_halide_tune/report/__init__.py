"""Outcomes as text for people."""
