"""Child processes with limits, where everything that can abort or hang is run."""
