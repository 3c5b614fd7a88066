"""Gathers outcomes from test reports, and ends the run: the summary, the exit status and GitHub's output."""

import os
import textwrap
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_halide_tune import dates
from pytest_halide_tune.baseline.obsolete import CALL_MARK
from pytest_halide_tune.build import ptx
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.failure import TuneError
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.plugin.benchmark_rows import BenchmarkRows
from pytest_halide_tune.plugin.settings import Settings
from pytest_halide_tune.report import compilation, github, page, summary, uplift
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.store.store import DEFAULT_FOLDER
from pytest_halide_tune.units import counted

# An attribute of reports, and a key of a worker's output. xdist carries both to the controller.
ENTRIES = "halide_tune_entries"
COLLECTION_REMARKS = "halide_tune_collection_remarks"

_COLOURS = {
    "regressed": "red",
    "failed": "red",
    "inconclusive": "yellow",
    "incomparable": "yellow",
    "improved": "green",
}


class Reporting:
    def __init__(self, config: pytest.Config, settings: Settings, rig: Rig, rows: BenchmarkRows) -> None:
        self.collection_remarks: list[str] = []
        self._config = config
        self._settings = settings
        self._rig = rig
        self._device = rig.device
        self._rows = rows
        self._entries: list[Entry] = []
        self._nodeids: list[str] = []
        self._on_the_report: list[str] = []

    def pytest_report_header(self) -> list[str]:
        device, settings = self._device, self._settings
        why = {None: " (the default; --halide-device=auto looks for a GPU)", "auto": " (auto: the first that works)"}
        chosen = "" if settings.target else why.get(settings.device_option, "")
        if settings.indices is not None:
            chosen = f" (devices {', '.join(str(lane.index) for lane in device.lanes)})"
        unsuited = [name for name in settings.autoschedulers or () if name not in settings.search.autoschedulers]
        return [
            f"halide-tune: device {device.backend.value}, {device.name}{chosen}",
            *(f"halide-tune: {reason}" for reason in (*device.notes, *device.cautions)),
            *(["halide-tune: this device runs GPU schedules on the CPU; its times are not a GPU's"] * device.emulated),
            *(f"halide-tune: {name} is left out, since it can't schedule for this device" for name in unsuited),
            f"halide-tune: target {device.target}",
            *([f"halide-tune: weights {settings.search.weights}"] if settings.search.weights else []),
            f"halide-tune: store {settings.store}",
        ]

    def _other_store(self) -> list[str]:
        """With no configuration file, pytest's rootdir is wherever it is run from, and so is the store."""
        root = self._config.rootpath
        if self._config.inipath or self._settings.store != (root / DEFAULT_FOLDER).resolve():
            return []
        above = [parent / DEFAULT_FOLDER for parent in root.parents if (parent / DEFAULT_FOLDER).is_dir()]
        return [
            f"{store} was not used. A pytest.ini beside it would make it the store here too." for store in above[:1]
        ]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for entry in msgspec.json.decode(getattr(report, ENTRIES, "[]"), type=list[Entry]):
            self._entries.append(entry)
            self._nodeids.append(report.nodeid)
            if entry.outcome:
                self._rows.add(_full_name(report.nodeid, entry), entry)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.collection_remarks = getattr(node, "workeroutput", {}).get(COLLECTION_REMARKS, self.collection_remarks)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        uses = Counter(entry.name for entry in self._entries)
        self._entries = [
            replace(entry, name=_full_name(nodeid, entry)) if uses[entry.name] > 1 else entry
            for nodeid, entry in zip(self._nodeids, self._entries, strict=True)
        ]
        is_written = self._settings.compile_only or self._write_report()
        falls_short = not is_written or (self._settings.gate.strict and self._shortcomings())
        if falls_short and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _write_report(self) -> bool:
        """The run is kept in the cache too, for `halide-tune report`. False if a report was asked for in vain."""
        date, path = dates.now(), self._settings.report
        footer = (
            *summary.legend(self._entries, self._settings.gate.revision),
            *self._shortcomings(),
            *self.collection_remarks,
        )
        run = page.Run(
            self._rig.device_kind, self._device.emulated, date, tuple(self._entries), footer, tuple(self._uplift())
        )
        with suppress(OSError):
            if self._entries:
                self._rig.store.cache.put(page.LAST_RUNS, run, slot=run.device)
        try:
            if path:
                page.write(path, self._rig.store, [run], with_other_baselines=False)
                self._on_the_report = [f"The report is {path}"]
        except (TuneError, OSError) as error:
            self._on_the_report = [f"The report could not be written: {error}"]
            return False
        return True

    def _uplift(self) -> list[str]:
        usage = self._settings.usage
        return (
            uplift.describe(self._entries, counts_calls=usage.counts_calls)
            if usage and not self._settings.compile_only
            else []
        )

    def _shortcomings(self) -> list[str]:
        """What --halide-strict fails the run for, beyond any one test."""
        shortcomings = []
        if not any(entry.outcome for entry in self._entries):
            shortcomings.append("Nothing was gated: no variant was raced.")
        if self._settings.device_option == "auto" and self._device.backend is Backend.CPU and not self._settings.target:
            shortcomings.append("--halide-device=auto found no GPU, and fell back to the CPU.")
        return shortcomings

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        entries, write = self._entries, terminalreporter.write_line
        device = f"{self._device.name} ({self._device.backend.value}{', emulated on the CPU' * self._device.emulated})"
        terminalreporter.section(f"halide-tune: {device}")
        if entries and self._settings.compile_only:
            for line in [*summary.as_text(compilation.cells(entries)), "", *self._on_assembly()]:
                write(line)
        elif entries:
            table = summary.cells(entries)
            verdicts = ["", "", *(line[table[0].index("verdict")] for line in table[1:])]
            for line, verdict in zip(summary.as_text(table), verdicts, strict=False):
                write(line, **({_COLOURS[verdict]: True} if verdict in _COLOURS else {}))
            write("")
        footer = [*summary.legend(entries, self._settings.gate.revision), *self._closing_lines()]
        for line in [*footer, *self._on_the_report, *[""] * bool(saved := self._uplift()), *saved]:
            write(line)
        for entry in entries:
            # A warning is repeated here because -p no:warnings, or a filter, would otherwise silence it.
            if asides := [*entry.remarks.warnings, *entry.remarks.notes]:
                write(f"\n{entry.name}:\n" + textwrap.indent("\n".join(asides), "  "))
        self._tell_github(terminalreporter, device, [*footer, *(line for line in saved if line.endswith("."))])

    def _on_assembly(self) -> list[str]:
        if self._device.backend is not Backend.CUDA:
            return []
        if ptx.assembler() is None:
            return ["The PTX was not checked, since there is no ptxas (pip install nvidia-cuda-nvcc-cu12)."]
        return ["ptxas assembled each. A figure is the most that any one kernel uses, at Halide's limit on registers."]

    def _closing_lines(self) -> list[str]:
        outcomes = [entry.outcome for entry in self._entries if entry.outcome]
        lines = [
            f"{text} --halide-strict fails this." if self._settings.gate.strict else text
            for text in self._shortcomings()
        ]
        if recorded := sum(bool(outcome.recorded) for outcome in outcomes):
            lines.append(f"Recorded the baseline of {counted(recorded, 'variant')} in {self._settings.store}.")
        verdicts = [judgement.verdict for outcome in outcomes for judgement in outcome.judgements.values()]
        if verdicts and all(verdict in (Verdict.NEW, Verdict.INCOMPARABLE) for verdict in verdicts):
            lines.append("No earlier code was raced, so this run could not have caught a regression.")
        lines += [f"{text[0].upper()}{text[1:]}." for text in self._device.cautions]
        return [*lines, *self._other_store(), *self.collection_remarks]

    def _tell_github(self, terminalreporter: Any, device: str, footer: list[str]) -> None:
        if os.environ.get("GITHUB_ACTIONS") == "true":
            workspace = os.environ.get("GITHUB_WORKSPACE", self._config.rootpath)
            for entry in self._entries:
                for line in github.annotations(entry, os.path.relpath(self._config.rootpath / entry.path, workspace)):
                    terminalreporter.write_line(line)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with Path(path).open("a", encoding="utf-8") as file:
                    file.write(github.job_summary(device, self._entries, footer))
            except OSError as error:
                terminalreporter.write_line(f"The job summary could not be written: {error}", yellow=True)


def _full_name(nodeid: str, entry: Entry) -> str:
    """The node id, and the number of the call if it is not the test's first."""
    return nodeid + "".join(entry.name.rpartition("]")[2].partition(CALL_MARK)[1:])
