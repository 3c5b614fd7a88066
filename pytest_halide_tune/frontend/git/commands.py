"""Runs git, in ways that leave the user's work tree, index and refs alone."""

import os
import subprocess
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError

_PLAIN = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null")


def git(folder: Path, *arguments: str | Path, environment: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise TuneError("git is not installed.") from None
    if done.returncode:
        raise TuneError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def listed(folder: Path, command: str, *arguments: str | Path) -> list[str]:
    return git(folder, command, "-z", *arguments).split("\0")[:-1]


def check_out(repository: Path, commit: str, into: Path, index: Path) -> list[Path]:
    """With its submodules, at their commits. Gives those that are checked out today, and lack that commit."""
    # Through an index of our own. `git archive` would leave out what is marked export-ignore.
    own = {"GIT_INDEX_FILE": str(index)}
    index.unlink(missing_ok=True)
    into.mkdir(parents=True, exist_ok=True)
    git(repository, *_PLAIN, "read-tree", "--no-recurse-submodules", commit, environment=own)
    git(repository, *_PLAIN, "checkout-index", "--all", f"--prefix={into}/", environment=own)
    entries = (entry.split(None, 3) for entry in listed(repository, "ls-tree", "-r", commit))
    lacking = []
    for pinned, path in ((name, path) for _, kind, name, path in entries if kind == "commit"):
        if (repository / path / ".git").exists():
            try:
                lacking += check_out(repository / path, pinned, into / path, index)
            except TuneError:
                lacking.append(repository / path)
    return lacking
