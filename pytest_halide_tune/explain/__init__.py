"""Where a candidate spends its time, what changed in it, and how far it is from the roofline. None of it judges."""
