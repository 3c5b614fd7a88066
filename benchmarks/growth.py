"""How a search from scratch grows with the number of Funcs. Each length has a process and a store of its own."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from workbench import manual, settings_for, temporary_context

from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.search.search import search

LONG = "benchmarks/pipelines/long_generator.py"
_EDITS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("funcs", nargs="*", type=int, default=[20, 100, 200])
    for funcs in parser.parse_args().funcs:
        with ProcessPoolExecutor(1) as pool:
            print(pool.submit(measure, funcs).result(), flush=True)


def measure(funcs: int) -> str:
    """The search's own time is this process's: Halide runs in others. Each makes as many edits, whatever they take."""
    with temporary_context(Backend.CPU) as context:
        prepared, _ = manual(context, Variant(LONG, "long", {"funcs": funcs}))
        settings = replace(settings_for(context, 1.5 * funcs, from_scratch=True), edits=_EDITS, probes=0)
        settings = replace(settings, autoschedulers=settings.autoschedulers[:1])
        start, memory = time.process_time(), _peak_megabytes()
        stats = search(prepared, settings, None, None, False).stats
        return (
            f"{funcs} Funcs: the first correct schedule after {stats.first_answer:.1f} s; for {stats.tried} edits, "
            f"{time.process_time() - start:.1f} s of its own and {_peak_megabytes() - memory:.0f} MB more"
        )


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    main()
