"""Statistics and verdicts. Nothing here touches a process or a disk."""
