"""Declares, reads and checks the command line's and the configuration's settings."""
