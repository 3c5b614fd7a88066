"""The plugins that a run registers, and the object that a test calls."""
