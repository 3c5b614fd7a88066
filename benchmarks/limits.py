"""Each generator's manual schedule as a share of the device's limit. A copy should come near it."""

import argparse

from workbench import add_generator_options, manual, race, temporary_context, variants, with_flags

from pytest_halide_tune.common.units import duration
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.explain import roofline
from pytest_halide_tune.report.costs import describe_limit, share_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--device", choices=[backend.value for backend in Backend], default="cpu")
    options = parser.parse_args()
    with temporary_context(Backend(options.device)) as plain:
        context = with_flags(plain, options.cxx)
        for variant in variants(context, options.generators):
            prepared, verified = manual(context, variant)
            limit, seconds = (
                roofline.estimate(prepared, verified.candidate.recipe),
                race(prepared, verified, verified)[0],
            )
            print(f"{variant}\t{duration(seconds)}\t{share_of(limit, seconds)}\t{describe_limit(limit)}", flush=True)


if __name__ == "__main__":
    main()
