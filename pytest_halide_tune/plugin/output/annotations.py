"""Where in the user's files a regression is, for an annotation."""

import os
from dataclasses import replace

from pytest_halide_tune.explain.changes import Kind
from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES
from pytest_halide_tune.frontend.source_lines import line_of
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.report.summary import Entry


def pointed_at_the_func(entry: Entry, tree: SourceTree) -> Entry:
    """It stays at the generator if no stage is to blame, or its line can't be found."""
    if not (entry.outcome and entry.variant and entry.remarks.problems):
        return entry
    library = tree.library(entry.variant)
    files = [library.program, *library.sources] if library else [entry.path, *tree.cxx_words(entry.path)]
    sources = [tree.locate(name) for name in files if name.endswith((".py", ".h", *SUFFIXES))]
    for stage in (stage for profile in entry.outcome.profiles.values() for stage in profile.blamed[:1]):
        edits = sorted(stage.changes, key=lambda change: change.kind is Kind.SCHEDULE)
        for func, is_schedule in [
            *((change.title, change.kind is Kind.SCHEDULE) for change in edits),
            (stage.name, False),
        ]:
            for path in filter(os.path.isfile, sources):
                start = entry.line if path == tree.locate(entry.path) else 1
                text = path.read_text(encoding="utf-8", errors="replace")
                if line := line_of(func, text, start, in_its_schedule=is_schedule):
                    return replace(entry, path=os.path.relpath(path, tree.root), line=line)
    return entry
