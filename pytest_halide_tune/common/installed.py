"""What this Python has, found without importing it."""

import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError


def require_a_fit_python() -> None:
    """Before anything else is imported, since most of it would fail with a traceback."""
    if sys.platform != "linux":
        raise TuneError("pytest-halide-tune runs only on Linux.")
    if importlib.util.find_spec("_ctypes") is None:
        raise TuneError(
            f"{sys.executable} was built without ctypes, which calls the compiled pipelines. Install libffi's headers "
            "(on Debian or Ubuntu: apt install libffi-dev) and build it again, or use another Python."
        )
    if importlib.util.find_spec("_sqlite3") is None:
        raise TuneError(
            f"{sys.executable} was built without sqlite3, which holds the search's measurements. Install SQLite's "
            "headers (on Debian or Ubuntu: apt install libsqlite3-dev) and build it again, or use another Python."
        )


def location(module: str) -> Path | None:
    """The package's folder or the module's file that an import would load."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


def distribution(module: str, names: str) -> importlib.metadata.Distribution | None:
    """The one, with a name that matches the pattern, that lies beside the module. Others are shadowed."""
    beside = found.parent.glob("*.dist-info") if (found := location(module)) else ()
    # By its folder's name, since reading each one's metadata takes a tenth of a second.
    named = (path for path in beside if re.fullmatch(names, path.name.partition("-")[0].lower().replace("_", "-")))
    return next(map(importlib.metadata.Distribution.at, named), None)
