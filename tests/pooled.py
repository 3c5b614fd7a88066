"""Lets the tests' runs share the results that depend only on their keys, so that each is worked out once.

Hundreds of runs build and verify the same few pipelines. A run still looks in its own store first, and gets a copy
there of what it takes from the pool, so nothing that a test can see of its store changes.
"""

import pickle
from dataclasses import astuple
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.devices.selection import HardwareJob, TargetJob
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.store.store import Store

_KINDS = {
    "Build",
    "Model",
    "Metadata",
    "Signature",
    "Shapes",
    "Binary",
    "RanBefore",
    "Verification",
    "Determinism",
    "Finding",
    "PeakMemory",
}
# What plants a fault, or watches or limits the work itself.
_OWN_WORK = ("-timeout", "-limit=", "_timeout", "_limit")


def suits(arguments, folder, changes):
    has_plugins = any(Path(folder).glob("conftest.py")) or "-p" in arguments
    return not (changes or has_plugins or any(word in str(argument) for argument in arguments for word in _OWN_WORK))


def use(folder):
    pool, get, put, run = Store(folder), Cache.get, Cache.put, Executor.run

    def copy_objects(entry, source, destination):
        for name in filter(None, (*astuple(entry.candidate.code), entry.features)) if isinstance(entry, Build) else ():
            if not destination.objects.path(name).exists():
                destination.objects.add(source.objects.read(name))

    def get_or_take(cache, kind, key):
        found = get(cache, kind, key)
        if found is None and kind.__name__ in _KINDS and (found := get(pool.cache, kind, key)) is not None:
            copy_objects(found, pool, Store(cache.folder.parent))
            put(cache, key, found)
        return found

    def put_and_share(cache, key, entry, *, slot=None):
        put(cache, key, entry, slot=slot)
        if type(entry).__name__ in _KINDS:
            copy_objects(entry, Store(cache.folder.parent), pool)
            put(pool.cache, key, entry)

    def run_once(executor, job, *arguments, **keywords):
        if not isinstance(job, HardwareJob | TargetJob):
            return run(executor, job, *arguments, **keywords)
        if (kept := folder / digest.of_values(repr(job))).exists():
            return pickle.loads(kept.read_bytes())
        if not isinstance(result := run(executor, job, *arguments, **keywords), Failure):
            write_atomically(kept, pickle.dumps(result))
        return result

    Cache.get, Cache.put, Executor.run = get_or_take, put_and_share, run_once
