"""Gathers outcomes from test reports, and ends the run: the summary, the exit status and GitHub's output."""

import os
import textwrap
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_halide_tune.common import dates
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.tables import as_text, lines_by_row
from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.gate.baselines import Identity
from pytest_halide_tune.gate.obsolete import CALL_MARK
from pytest_halide_tune.plugin.collection import lost_baselines
from pytest_halide_tune.plugin.options.rootdir import rootdir
from pytest_halide_tune.plugin.options.settings import Settings
from pytest_halide_tune.plugin.output import notices, terminal
from pytest_halide_tune.plugin.output.benchmark_rows import BenchmarkRows
from pytest_halide_tune.report import compilation, github, summary, tracked, uplift
from pytest_halide_tune.report.last_run import LAST_RUNS, Run
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.verify.context import RunContext

# An attribute of reports, and a key of a worker's output. xdist carries both to the controller.
ENTRIES = "halide_tune_entries"
COLLECTION = "halide_tune_collection"

_COLOURS = {
    "regressed": "red",
    "failed": "red",
    "inconclusive": "yellow",
    "incomparable": "yellow",
    "improved": "green",
}


@dataclass
class Collection:
    """What collection has to say."""

    remarks: list[str] = field(default_factory=list)
    # In the configuration. --halide-strict fails them.
    mistakes: list[str] = field(default_factory=list)
    # Each obsolete baseline's path, with its description.
    obsolete: dict[str, str] = field(default_factory=dict)
    # The baselines of this backend whose variants are gone, and those of them that the run was asked for.
    orphans: list[Identity] = field(default_factory=list)
    lost: list[Identity] = field(default_factory=list)
    # Files that have been renamed out of the run since --halide-baseline.
    renamed: list[str] = field(default_factory=list)


class Reporting:
    def __init__(self, config: pytest.Config, settings: Settings, context: RunContext, rows: BenchmarkRows) -> None:
        self.collection = Collection()
        self._config = config
        self._settings = settings
        self._context = context
        self._device = context.device
        self._rows = rows
        self._entries: list[Entry] = []
        self._nodeids: list[str] = []
        self._on_the_report: list[str] = []

    def pytest_report_header(self) -> list[str]:
        return [f"halide-tune: {one_line(line)}" for line in notices.header(self._settings, self._device)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, which pytest keeps to the end.
        for entry in msgspec.json.decode(vars(report).pop(ENTRIES, "[]"), type=list[Entry]):
            self._entries.append(entry)
            self._nodeids.append(report.nodeid)
            if entry.outcome:
                self._rows.add(_full_name(report.nodeid, entry), entry)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if found := getattr(node, "workeroutput", {}).get(COLLECTION):
            self.collection = msgspec.json.decode(found, type=Collection)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        uses = Counter(entry.name for entry in self._entries)
        self._entries = [
            replace(entry, name=_full_name(nodeid, entry)) if uses[entry.name] > 1 else entry
            for nodeid, entry in zip(self._nodeids, self._entries, strict=True)
        ]
        self._settle_orphans(session)
        is_written = self._settings.compile_only or self._write_report()
        falls_short = not is_written or (
            self._settings.gate.strict
            and notices.shortcomings(self._entries, self._settings, self._device, self.collection.mistakes)
        )
        if falls_short:
            terminal.fail_the_run(session)

    def _settle_orphans(self, session: pytest.Session) -> None:
        """Only a run that passes retires one, since a variant that failed against it must meet it again."""
        found, gate, store = self.collection, self._settings.gate, self._context.store
        outcomes = [entry.outcome for entry in self._entries if entry.outcome]
        raced = [variant for outcome in outcomes for variant in outcome.predecessors]
        lost = [identity for identity in found.lost if identity.variant not in raced]
        # To prune one that a variant has failed against would hide the regression.
        needed = [identity for identity in found.orphans if session.testsfailed and identity.variant in raced]
        found.remarks += lost_baselines.describe_obsolete(self._config, store, found.obsolete, needed)
        if not gate.update and (problems := [*found.renamed, *lost_baselines.describe(self._config, store, lost)]):
            found.remarks += problems
            terminal.fail_the_run(session)
        elif session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            succeeded = [variant for outcome in outcomes if outcome.recorded for variant in outcome.predecessors]
            lost_baselines.retire(
                store, [*lost, *(identity for identity in found.orphans if identity.variant in succeeded)]
            )

    def _write_report(self) -> bool:
        """The run is kept in the cache too, for `halide-tune report`. False if a report was asked for in vain."""
        date, path = dates.now(), self._settings.report
        footer = (
            *summary.legend(self._entries, self._settings.gate.revision),
            *notices.shortcomings(self._entries, self._settings, self._device, self.collection.mistakes),
            *self.collection.remarks,
        )
        run = Run(self._context.device_kind, self._device.emulated, date, tuple(self._entries), footer, self._uplift())
        with suppress(OSError):
            if self._entries:
                self._context.store.cache.put(LAST_RUNS, run, slot=run.device)
        try:
            if path:
                from pytest_halide_tune.report import page

                page.write(path, self._context.store, [run], with_other_baselines=False)
                self._on_the_report = [f"The report is {path}"]
            if self._settings.markdown:
                closing = [*footer, *run.uplift.sentences]
                text = github.markdown(self._device_title, self._entries, closing, github.COMMENT_BYTES)
                write_atomically(self._settings.markdown, text.encode(errors="replace"))
            if self._settings.track:
                write_atomically(self._settings.track, tracked.document(self._rows.as_dicts()))
        except (TuneError, OSError) as error:
            self._on_the_report = [f"The report could not be written: {error}"]
            return False
        return True

    @property
    def _device_title(self) -> str:
        return f"{self._device.name} ({self._device.backend.value}{', emulated on the CPU' * self._device.emulated})"

    def _uplift(self) -> uplift.Uplift:
        if (usage := self._settings.usage) is None or self._settings.compile_only:
            return uplift.Uplift()
        return uplift.describe(self._entries, counts_calls=usage.counts_calls)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        def write(*lines: str, **markup: bool) -> None:
            terminal.write(terminalreporter, lines, **markup)

        entries = self._entries
        terminalreporter.section(f"halide-tune: {self._device_title}")
        if entries and self._settings.compile_only:
            write(*as_text(compilation.cells(entries)), "", *compilation.on_assembly(self._device.backend))
        elif entries:
            table = summary.cells(entries)
            verdicts = ["", *(line[table[0].index("verdict")] for line in table[1:])]
            for lines, verdict in zip(lines_by_row(table), verdicts, strict=True):
                write(*lines, **({_COLOURS[verdict]: True} if verdict in _COLOURS else {}))
            write("")
        # --disable-warnings hides pytest's own list of warnings, so then they are given here.
        has_warned = terminalreporter.hasopt("w")
        mistakes = [] if has_warned and not self._settings.gate.strict else self.collection.mistakes
        footer = [
            *summary.legend(entries, self._settings.gate.revision),
            *notices.closing(entries, self._settings, self._device, mistakes),
            *self.collection.remarks,
        ]
        saved = self._uplift()
        write(*footer, *self._on_the_report, *[""] * bool(saved.lines), *saved.lines)
        for entry in entries:
            warnings = [] if has_warned else entry.remarks.warnings
            if asides := [*warnings, *entry.remarks.notes]:
                write(f"\n{entry.name}:\n" + textwrap.indent("\n".join(asides), "  "))
        self._tell_github(terminalreporter, [*footer, *saved.sentences])

    def _tell_github(self, terminalreporter: Any, footer: list[str]) -> None:
        if os.environ.get("GITHUB_ACTIONS") == "true":
            root = rootdir(self._config)
            workspace = os.environ.get("GITHUB_WORKSPACE", root)
            for line in github.annotations(self._entries, lambda file: os.path.relpath(root / file, workspace)):
                terminalreporter.write_line(line)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with Path(path).open("ab") as file:
                    text = github.markdown(
                        self._device_title, self._entries, footer, github.SUMMARY_BYTES - file.tell()
                    )
                    file.write(text.encode(errors="replace"))
            except OSError as error:
                terminal.write(terminalreporter, [f"The job summary could not be written: {error}"], yellow=True)


def _full_name(nodeid: str, entry: Entry) -> str:
    """The node id, and the number of the call if it is not the test's first."""
    return nodeid + "".join(entry.name.rpartition("]")[2].partition(CALL_MARK)[1:])
