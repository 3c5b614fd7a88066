"""Where a candidate spends its time, and how far it is from what the device can do. None of it judges."""
