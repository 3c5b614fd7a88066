"""Our time for an object beside that of Halide's own RunGen, and what our harness adds to a call."""

import argparse
import re
import statistics
import subprocess
from pathlib import Path

from workbench import CALIBRATION, manual, temporary_context

from pytest_halide_tune.common.compilers import cxx_compiler
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.measure.race import Group
from pytest_halide_tune.runtime.call import Loader
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant

EXAMPLES = ("gaussian", "conv_layer", "multiscale_loss", "local_laplacian", "bilateral_grid")
REGISTRATION = """
struct halide_filter_metadata_t;
extern "C" int pipeline_argv(void **);
extern "C" const halide_filter_metadata_t *pipeline_metadata();
extern "C" void halide_register_argv_and_metadata(
    int (*)(void **), const halide_filter_metadata_t *, const char *const *);
static const char *const no_extras[] = {nullptr, nullptr};
static const bool registered = (halide_register_argv_and_metadata(pipeline_argv, pipeline_metadata(), no_extras), true);
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30, help="how many times to run the two in turn")
    pairs = parser.parse_args().pairs
    with temporary_context(Backend.CPU) as context:
        compile_rungen(context.executor.scratch)
        for name in EXAMPLES:
            prepared, verified = manual(context, Variant(f"example_pipelines/{name}_generator.py", name))
            compare(prepared, verified.candidate.code, pairs)

        prepared, verified = manual(context, Variant(CALIBRATION, "nothing"))
        code = verified.candidate.code
        call = Loader(Linker(context.store.objects, context.executor.scratch), Backend.CPU).call(
            code, prepared.raced.workload
        )
        unbatched = statistics.median(call.time().seconds for _ in range(10_000))
        theirs, _, _ = run_rungen(link_rungen(context, code))
        batched = call.time(10**6).seconds
        print(
            f"an empty pipeline: {unbatched * 1e9:.0f} ns a call unbatched, {batched * 1e9:.0f} ns batched, "
            f"{theirs * 1e9:.0f} ns in RunGen"
        )


def compare(prepared: PreparedVariant, code: Code, pairs: int) -> None:
    """RunGen gives the best of several means, so the same is taken of as many of our samples."""
    program, ratios, times = link_rungen(prepared.context, code), [], []
    for _ in range(pairs):
        theirs, batches, calls = run_rungen(program)
        process_samples = prepared.context.measurer.race(
            [Group({"ours": code}, 2 * theirs * batches * calls)], prepared.raced.workload, False
        )
        if isinstance(process_samples, Failure):
            raise SystemExit(str(process_samples))
        samples = process_samples.timings["ours"].samples
        means = [statistics.fmean(samples[start : start + calls]) for start in range(0, len(samples), calls)]
        ratios.append(min(means[:batches]) / theirs)
        times.append(theirs)
    low, middle, high = statistics.quantiles(ratios, n=4)
    print(
        f"{prepared.variant}: RunGen {statistics.median(times) * 1e3:.2f} ms; ours / RunGen {middle:.3f} "
        f"(quartiles {low:.3f} and {high:.3f})",
        flush=True,
    )


def compile_rungen(folder: Path) -> None:
    (folder / "registration.cpp").write_text(REGISTRATION)
    flags = ["-std=c++17", "-O2", "-DHALIDE_NO_PNG", "-DHALIDE_NO_JPEG", f"-I{wheel.folder() / 'include'}"]
    sources = [wheel.folder() / "share/tools/RunGenMain.cpp", "registration.cpp"]
    subprocess.run([*cxx_compiler(), *flags, "-c", *map(str, sources)], cwd=folder, check=True)


def link_rungen(context: RunContext, code: Code) -> Path:
    objects = [
        "RunGenMain.o",
        "registration.o",
        *(str(context.store.objects.path(name)) for name in (code.pipeline, code.runtime)),
    ]
    subprocess.run(
        [*cxx_compiler(), *objects, "-ldl", "-lpthread", "-o", "rungen"], cwd=context.executor.scratch, check=True
    )
    return context.executor.scratch / "rungen"


def run_rungen(program: Path) -> tuple[float, int, int]:
    """Its best time, its number of samples, and the calls in each."""
    command = [str(program), "--benchmarks=all", "--estimate_all", "--parsable_output"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    values = dict(re.findall(r"(\w+) +(\S+)$", output, re.MULTILINE))
    samples = int(values["SAMPLES"])
    return float(values["BEST_TIME_MSEC_PER_ITER"]) / 1e3, samples, int(values["ITERATIONS"]) // samples


if __name__ == "__main__":
    main()
