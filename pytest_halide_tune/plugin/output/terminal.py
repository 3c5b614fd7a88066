"""Every way in which the plugin speaks through pytest. Users' text passes through here, and stays text."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError, explain_error
from pytest_halide_tune.common.text import escape_lines
from pytest_halide_tune.plugin.public import HalideTuneWarning


def write(terminal: Any, lines: Iterable[str], **markup: bool) -> None:
    for line in lines:
        terminal.write_line(escape_lines(line), **markup)


def failure(message: str) -> BaseException:
    return pytest.fail.Exception(escape_lines(message), pytrace=False)


def collection_error(message: str) -> Exception:
    return pytest.Collector.CollectError(escape_lines(message))


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except (TuneError, OSError) as error:
        raise failure(explain_error(error)) from None


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except (TuneError, OSError) as error:
        raise pytest.UsageError(escape_lines(explain_error(error))) from None


def warn(item: pytest.Item, text: str) -> None:
    _record(item.ihook, text, str(item.path), (item.location[1] or 0) + 1, item.nodeid)


def warn_of_the_run(config: pytest.Config, text: str) -> None:
    """`text` starts "SETTING names NAME", and the warning points at that name in the configuration."""
    setting, _, name = text.partition(",")[0].partition(" names ")
    source = config.inipath.read_text(encoding="utf-8", errors="replace") if config.inipath else ""
    found = re.search(
        rf"^[ \t]*{re.escape(setting)}\b.*?(?<!\w)({re.escape(name)})(?!\w)", source, re.MULTILINE | re.DOTALL
    )
    line = source.count("\n", 0, found.start(1)) + 1 if found else 0
    _record(config.hook, text, str(config.inipath or config.rootpath), line, "")


def _record(hook: Any, text: str, file: str, line: int, nodeid: str) -> None:
    """Straight to pytest's summary: under `-W error` a noisy machine must not fail what the gate passed."""
    message = warnings.WarningMessage(HalideTuneWarning(escape_lines(text)), HalideTuneWarning, file, line)
    hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "runtest", "nodeid": nodeid, "location": None}
    )


def fail_the_run(session: pytest.Session) -> None:
    """For what goes wrong outside any test. A worse status, such as that of an interrupted run, stays."""
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
