"""Earlier revisions of the user's repository: their files, and what has moved since."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.cmake.folder import BuildFolder
from pytest_halide_tune.frontend.cmake.library import Library
from pytest_halide_tune.frontend.git.commands import check_out, git, listed
from pytest_halide_tune.frontend.source_tree import SourceTree, is_installed


@dataclass(frozen=True)
class Checkout:
    """A revision's files, in the scratch folder."""

    tree: SourceTree
    # The top of the work tree, and of its twin.
    top: Path
    twin_top: Path
    # Submodules, in the work tree, whose commit of that time git does not have.
    lacking: tuple[Path, ...] = ()

    def twin(self, path: Path) -> Path:
        inside = path.is_relative_to(self.top) and not is_installed(Path(path, "module"))
        return self.twin_top / path.relative_to(self.top) if inside and not path.is_relative_to(self.twin_top) else path


class Revisions:
    def __init__(self, root: Path, scratch: Path, configure: Callable[[Checkout], SourceTree] | None = None) -> None:
        """`configure` gives an export's tree the settings that its revision had."""
        self._root = root
        self._scratch = scratch
        self._configure = configure
        self._commits: dict[str, str] = {}
        self._lacking: dict[str, tuple[Path, ...]] = {}
        self._libraries: dict[Path, tuple[Library, ...]] = {}
        self._changes: dict[str, dict[str, str | None]] = {}

    @cached_property
    def _top(self) -> Path:
        """Spelled as the rootdir is, symbolic links and all."""
        return Path(os.path.normpath(self._root / git(self._root, "rev-parse", "--show-cdup")))

    def resolve(self, revision: str) -> str:
        """The commit. It stays the same for the whole run, even if the branch moves."""
        if revision not in self._commits:
            git(self._root, "rev-parse", "--git-dir")  # Outside a repository, that is the error to give.
            try:
                self._commits[revision] = git(
                    self._root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
                )
            except TuneError:
                advice = (
                    "This is a shallow clone: fetch that revision, or the whole history (git fetch --unshallow; "
                    "in GitHub Actions, fetch-depth: 0)."
                    if self.is_shallow()
                    else "Check its spelling, or fetch it; a branch that was never checked out is origin/NAME."
                )
                raise TuneError(f"git does not know the revision {revision!r}. {advice}") from None
        return self._commits[revision]

    def is_shallow(self) -> bool:
        with suppress(TuneError):
            return git(self._root, "rev-parse", "--is-shallow-repository") == "true"
        return False

    def head(self) -> str | None:
        with suppress(TuneError):
            return self.resolve("HEAD")
        return None

    def line(self, first: str, last: str) -> list[str]:
        """The commits after `first`, up to `last`, along first parents."""
        return git(self._root, "rev-list", "--first-parent", "--reverse", last, f"^{first}").split()

    def merged_branch(self, commit: str) -> tuple[str, str] | None:
        """Where it forked, and its last commit. None unless `commit` merges one."""
        parents = git(self._root, "rev-parse", f"{commit}^@").split()
        with suppress(TuneError):  # They may have no commit in common.
            return (git(self._root, "merge-base", *parents), parents[1]) if len(parents) == 2 else None
        return None

    def last_to_change(self, path: Path) -> str | None:
        with suppress(TuneError):
            return git(self._root, "log", "-1", "--format=%H", "--", path) or None
        return None

    def changes_since(self, commit: str) -> dict[str, str | None]:
        """Each of its files that differs today, from the rootdir, with where it is now. None if it is gone."""
        if commit not in self._changes:
            words = iter(listed(self._top, "diff-index", "--name-status", "--find-renames=40%", commit))
            changes: dict[str, str | None] = {}
            for status in words:
                then = os.path.relpath(self._top / next(words), self._root)
                now = os.path.relpath(self._top / next(words), self._root) if status.startswith("R") else then
                changes |= {} if status == "A" else {then: None if status == "D" else now}
            self._changes[commit] = changes
        return self._changes[commit]

    def new_path(self, path: str) -> str | None:
        """Where git takes a file that is gone to have moved, whether or not that is committed."""
        with suppress(TuneError):
            last = self.last_to_change(self._root / path)
            for commit in (last, f"{last}^") if last else ():
                if moved := self.changes_since(commit).get(path):
                    return moved
        return None

    def tracked(self) -> list[Path]:
        return [self._top / name for name in listed(self._top, "ls-files", "--recurse-submodules")]

    def is_ignored(self, path: Path) -> bool:
        with suppress(TuneError):
            return bool(listed(path.parent, "ls-files", "--others", "--ignored", "--exclude-standard", "--", path))
        return False

    def with_libraries(self, export: Checkout, build: Path) -> Checkout:
        """With those of its own build, which is configured as today's is."""
        if export.twin_top not in self._libraries:
            into = export.twin_top.with_suffix(".build")
            self._libraries[export.twin_top] = BuildFolder(build).twin_libraries(into, export.tree.root, export.twin)
        return replace(export, tree=replace(export.tree, libraries=self._libraries[export.twin_top]))

    def export(self, commit: str, today: SourceTree) -> Checkout:
        if commit not in self._lacking:
            self._lacking[commit] = tuple(check_out(self._top, commit, self._scratch / commit, self._scratch / "index"))
        export = Checkout(today, self._top, self._scratch / commit, self._lacking[commit])
        export.twin(today.root).mkdir(parents=True, exist_ok=True)
        tree = replace(today, root=export.twin(today.root), import_paths=tuple(map(export.twin, today.import_paths)))
        tree = replace(tree, libraries=())
        tree = self._configure(replace(export, tree=tree)) if self._configure else tree
        # An absolute path among the flags would lead back to today's files.
        cxx = tuple(
            (pattern, tuple(word.replace(f"{self._top}/", f"{export.twin_top}/") for word in words))
            for pattern, words in tree.cxx
        )
        return replace(export, tree=replace(tree, cxx=cxx))
