"""The schedules that can be tried: what a tree implies, how to mend one, and where to start. Pure functions."""
