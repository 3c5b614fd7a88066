"""Whole schedules to start from, made by rules that each know one shape of algorithm."""
