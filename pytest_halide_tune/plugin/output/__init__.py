"""What the plugin prints, and the rows that it gives to pytest-benchmark."""
