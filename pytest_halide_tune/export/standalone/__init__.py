"""The Python modules that are copied into every export. They import nothing of this package."""
