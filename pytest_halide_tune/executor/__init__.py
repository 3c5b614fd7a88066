"""Where jobs run: in child processes of this machine, or on a Ray cluster."""
