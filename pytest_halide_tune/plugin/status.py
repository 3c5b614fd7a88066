"""The exit status, for what goes wrong outside any test."""

import pytest


def fail_the_run(session: pytest.Session) -> None:
    """A worse status, such as that of an interrupted run, stays."""
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
