"""What every other package may use: failures, digests, text and small services."""
