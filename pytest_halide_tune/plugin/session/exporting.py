"""--halide-export: ships this run's candidates, once every test has passed."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError, explain_error
from pytest_halide_tune.export.export_input import ExportInput
from pytest_halide_tune.export.exporting import export
from pytest_halide_tune.export.summary import describe
from pytest_halide_tune.plugin.output import terminal
from pytest_halide_tune.verify.context import RunContext


class ExportPlugin:
    def __init__(self, context: RunContext, destination: Path) -> None:
        self.export_inputs: list[ExportInput] = []
        self.context = context
        self._destination = destination
        self._lines: list[str] = []
        self._problem = "The run was stopped."

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        self.context.builder.forget()
        try:
            if session.testsfailed:
                raise TuneError(
                    "A test failed, and a library that lacks its variant, or holds its regression, must not ship."
                )
            with self.context.executor.progress.following("export"):
                self._lines = describe(export([(self.context, self.export_inputs)], self._destination))
                self._problem = ""
        except (TuneError, OSError) as error:
            self._problem = explain_error(error)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._problem:
            terminal.fail_the_run(session)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("halide-tune: export")
        nothing = f"Nothing was exported, and {self._destination} is as it was. {self._problem}"
        terminal.write(terminalreporter, self._lines or [nothing])
