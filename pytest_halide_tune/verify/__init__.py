"""Whether a candidate's outputs are right."""
