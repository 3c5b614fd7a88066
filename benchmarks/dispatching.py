"""What an export's dispatcher adds to a call, with 105 variants that each have a winner at three sizes.

The dispatcher is the export's own, for the multi-scale loss's parameters and buffers. Its schedules are empty
functions, so that all of the time is dispatch.
"""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from grid import SETS

from pytest_halide_tune.common.compilers import c_compiler, run_tool
from pytest_halide_tune.export import dispatch, library, routes, shapes
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature, Span

TUNED = ((160, 120), (640, 480), (2000, 1500))
CALLS = {"a tuned size": TUNED, "a size between": ((300, 200), (1000, 900), (3000, 2000)), "the fallback": ((9, 7),)}
KINDS = {bool: ParameterKind.BOOL, int: ParameterKind.INT, float: ParameterKind.FLOAT}
TIMER = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "halide_tuned.h"

#define TIME(call) {{ double best = 1e9; int served = call; for (int n = 0; n < 5; n++) {{ struct timespec a, b; \\
    clock_gettime(CLOCK_MONOTONIC, &a); for (int i = 0; i < 20000; i++) call; clock_gettime(CLOCK_MONOTONIC, &b); \\
    double ns = ((b.tv_sec - a.tv_sec) * 1e9 + (b.tv_nsec - a.tv_nsec)) / 20000; if (ns < best) best = ns; }} \\
    printf("%d %f\\n", served, best); }}

int main(int count, char **words) {{
    halide_dimension_t dim[] = {{{{0, atoi(words[1]), 1}}, {{0, atoi(words[2]), atoi(words[1])}}}};
    halide_buffer_t loss = {{.host = (uint8_t *)dim}}, image = {{.host = (uint8_t *)dim, .dimensions = 2, .dim = dim}};
{calls}
}}
"""


def shape(width: int, height: int) -> Signature:
    def image(name: str, kind: ArgumentKind) -> Argument:
        return Argument(name, kind, "float32", 2, (Span(0, width), Span(0, height)), strides=(1, width))

    loss = Argument("loss", ArgumentKind.OUTPUT, "float32", 0, (), strides=())
    inputs = [image(name, ArgumentKind.INPUT) for name in ("prediction", "truth")]
    return Signature((*inputs, loss, image("gradient", ArgumentKind.OUTPUT)))


def routing() -> dispatch.Routing:
    tuned = [routes.Point(shape(*size), number, number) for number, size in enumerate(TUNED, 1)]
    ladder = [shapes.laid_out_like(tuned[0].shape, shape) for shape in shapes.ladder([point.shape for point in tuned])]
    # Neighbours never share a winner, which gives the most routes.
    raced = [routes.Point(shape, 1 + index % 3, 1 + index % 3, is_tuned=False) for index, shape in enumerate(ladder, 2)]
    schedules = tuple(dispatch.Shipped(None, "manual") for _ in range(4))  # type: ignore[arg-type]
    return dispatch.Routing(Machine("cpu", "host", (), 0), schedules, routes.plan([[*tuned, *raced]], is_open=False))


def main() -> None:
    generator = Generator("loss", {name: Parameter(KINDS[type(value)], value) for name, value in SETS[0].items()})
    routed, arguments = routing(), shape(1, 1).arguments
    members = [
        dispatch.Member(str(params), "", generator.configuration(params), arguments, (routed,)) for params in SETS
    ]
    (planned,) = dispatch.dispatchers(members)
    empty = [f"int {symbol}() {{ return {symbol[-1]}; }}\n" for symbol, _ in planned.objects()]
    values = (", ".join(map(json.dumps, params.values())) for params in SETS)
    calls = [f"    TIME(tuned_loss({value}, &image, &image, &loss, &image))" for value in values]
    print(f"{len(members)} variants, each with {len(routed.routes)} routes")
    with tempfile.TemporaryDirectory() as name:
        library.write_sources(folder := Path(name), [planned], [])
        (folder / "empty.c").write_text("".join(empty))
        (folder / "timer.c").write_text(TIMER.format(calls="\n".join(calls)))
        sources = ["timer.c", "src/dispatch.c", "empty.c"]
        run_tool([*c_compiler(), "-O2", "-fPIC", "-Iinclude", *sources, "-ldl", "-lpthread", "-o", "timer"], folder)
        for title, sizes in CALLS.items():
            printed = [subprocess.check_output([folder / "timer", *map(str, size)], text=True) for size in sizes]
            served, times = zip(*(map(float, line.split()) for line in "".join(printed).splitlines()), strict=True)
            if any((route == routes.FALLBACK) != (title == "the fallback") for route in served):
                raise SystemExit(f"The calls for {title} went elsewhere.")
            print(f"{title}: {statistics.median(times):.0f} ns for the median variant, and {max(times):.0f} ns at most")


if __name__ == "__main__":
    main()
