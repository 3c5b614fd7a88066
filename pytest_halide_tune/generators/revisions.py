"""Reads earlier revisions of the user's repository, leaving its work tree, index and refs alone."""

import os
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.generators.sources import Sources, SourceTree, is_installed


class Revisions:
    def __init__(self, root: Path, scratch: Path) -> None:
        self._root = root
        self._scratch = scratch
        self._commits: dict[str, str] = {}

    @cached_property
    def _top(self) -> Path:
        """Spelled as the rootdir is, symbolic links and all."""
        return Path(os.path.normpath(self._root / self._git("rev-parse", "--show-cdup")))

    def resolve(self, revision: str) -> str:
        """The commit. It stays the same for the whole run, even if the branch moves."""
        if revision not in self._commits:
            shallow = self._git("rev-parse", "--is-shallow-repository") == "true"
            try:
                self._commits[revision] = self._git(
                    "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
                )
            except TuneError:
                advice = (
                    "This is a shallow clone: fetch that revision, or the whole history (git fetch --unshallow; "
                    "in GitHub Actions, fetch-depth: 0)."
                    if shallow
                    else "Check its spelling, or fetch it; a branch that was never checked out is origin/NAME."
                )
                raise TuneError(f"git does not know the revision {revision!r}. {advice}") from None
        return self._commits[revision]

    def head(self) -> str | None:
        with suppress(TuneError):
            return self.resolve("HEAD")
        return None

    def last_to_change(self, path: Path) -> str | None:
        with suppress(TuneError):
            return self._git("--literal-pathspecs", "log", "-1", "--format=%H", "--", str(path)) or None
        return None

    def export(self, commit: str, today: SourceTree) -> SourceTree:
        top = self._scratch / commit
        if not top.exists():
            # Through an index of our own. `git archive` would leave out what is marked export-ignore.
            index = {"GIT_INDEX_FILE": str(self._scratch / f"{commit}.index")}
            plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null")
            self._git(*plain, "read-tree", "--no-recurse-submodules", commit, environment=index)
            self._git("-C", str(self._top), *plain, "checkout-index", "--all", f"--prefix={top}/", environment=index)

        def twin(path: Path) -> Path:
            inside = path.is_relative_to(self._top) and not is_installed(Path(path, "module"))
            return top / path.relative_to(self._top) if inside else path

        twin(today.root).mkdir(parents=True, exist_ok=True)
        return replace(today, root=twin(today.root), import_paths=tuple(map(twin, today.import_paths)))

    def leaks(self, sources: Sources, exported: SourceTree) -> list[str]:
        """Tracked files that a build of an export read from today's work tree, as an editable install makes it."""
        read = [exported.locate(name) for name in sources.files]
        inside = [
            str(path) for path in read if path.is_relative_to(self._top) and not path.is_relative_to(self._scratch)
        ]
        return self._git("--literal-pathspecs", "ls-files", "--", *inside).splitlines() if inside else []

    def _git(self, *arguments: str, environment: dict[str, str] | None = None) -> str:
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._root,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except FileNotFoundError:
            raise TuneError("git is not installed.") from None
        if done.returncode:
            raise TuneError(f"git failed in {self._root}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).strip()
