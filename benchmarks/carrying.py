"""What a grid's last variant gains from the searches of the others: a quarter of the time, against all of it alone."""

import argparse
import ast
import time
from dataclasses import replace

from workbench import add_generator_options, manual, race, settings_for, temporary_context, variants, with_flags

from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.search.search import search
from pytest_halide_tune.verify.cases import WorkloadSpec
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--parameter", required=True, help="a generator parameter")
    parser.add_argument("--values", nargs="+", type=ast.literal_eval, required=True, help="its values, in turn")
    parser.add_argument("--budget", type=float, default=40)
    options = parser.parse_args()
    given = WorkloadSpec(estimates=options.estimates)

    def searched(context: RunContext, variant: Variant, budget: float) -> tuple[PreparedVariant, Verified]:
        prepared, start = manual(context, variant, given)[0], time.monotonic()
        result = search(prepared, settings_for(context, budget, from_scratch=True), None, None, False)
        print(f"{variant}: {result.stats.tried} edits in {time.monotonic() - start:.0f} s", flush=True)
        return prepared, result.finalists[0]

    with temporary_context(Backend.CPU) as alone, temporary_context(Backend.CPU) as transferred_starts:
        alone, transferred_starts = with_flags(alone, options.cxx), with_flags(transferred_starts, options.cxx)
        for generator in variants(alone, options.generators):
            *earlier, last = (replace(generator, params={options.parameter: value}) for value in options.values)
            full = searched(alone, last, options.budget)[1]
            for variant in earlier:
                searched(transferred_starts, variant, options.budget)
            prepared, quick = searched(transferred_starts, last, options.budget / 4)
            if not isinstance(rebuilt := prepared.attempt(full.candidate.recipe), Verified):
                raise SystemExit(str(rebuilt.failure))
            print(f"the full search's time over the quick one's: {interval(race(prepared, rebuilt, quick)[2])}")


if __name__ == "__main__":
    main()
