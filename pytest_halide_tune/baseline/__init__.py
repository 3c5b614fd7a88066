"""Where the earlier code comes from, and when a baseline is written or is no longer needed."""
