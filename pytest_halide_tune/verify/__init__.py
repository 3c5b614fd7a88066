"""Workloads, their right answers, and whether a candidate gives them."""
