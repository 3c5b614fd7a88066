"""Runs a search: builds, verifies and times what its strategy proposes, and chooses the winner."""
