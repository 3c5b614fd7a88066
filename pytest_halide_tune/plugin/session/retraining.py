"""Retrains once every test has had its verdict, so that the gate never sees new weights."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_halide_tune.common.failure import explain_error
from pytest_halide_tune.plugin.output import terminal
from pytest_halide_tune.retrain.retraining import Retraining, retrain
from pytest_halide_tune.retrain.sampling import TrainingVariant
from pytest_halide_tune.retrain.settings import TrainingSettings
from pytest_halide_tune.retrain.summary import describe
from pytest_halide_tune.verify.context import RunContext


class RetrainingPlugin:
    def __init__(self, context: RunContext, autoscheduler: str, settings: TrainingSettings, start: str) -> None:
        self.training_variants: list[TrainingVariant] = []
        self._context = context
        self._autoscheduler = autoscheduler
        self._settings = settings
        self._start = start
        self._result: Retraining | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield
        self._context.builder.forget()
        with self._context.executor.progress.following("retraining"):
            try:
                self._result = retrain(
                    self._context, self._autoscheduler, self.training_variants, self._settings, self._start
                )
            except OSError as error:
                self._result = Retraining(self._autoscheduler, self._start, problem=explain_error(error))
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._result and self._result.problem:
            terminal.fail_the_run(session)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section(f"halide-tune: retraining {self._autoscheduler}")
        lines = describe(self._result) if self._result else ["The run was stopped, and no weights changed."]
        terminal.write(terminalreporter, lines)
