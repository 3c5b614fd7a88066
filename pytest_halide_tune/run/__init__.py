"""Calling compiled pipelines: workloads, verification and timing."""
