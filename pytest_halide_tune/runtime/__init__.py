"""Loading a compiled pipeline, binding its buffers and calling it."""
