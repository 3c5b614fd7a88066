"""Which candidates to try, and which of them is the tuned one."""
