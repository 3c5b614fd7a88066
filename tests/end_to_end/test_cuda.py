"""Halide's real CUDA runtime on a stand-in driver, whose kernels write zeros. Its header lists the variables."""

import re
import shutil
import statistics
from collections import defaultdict

import pytest

# Two kernels, so that there is an allocation to keep out of the samples.
ZEROS = """
    import halide as hl

    @hl.generator(name="zeros")
    class Zeros:
        threads = hl.GeneratorParam(64)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x, xi = hl.vars("x xi")
            nothing = hl.Func("nothing")
            nothing[x] = 0.0
            self.out[x] = nothing[x] + nothing[x + 1]
            self.out.set_estimates([(0, 4096)])
            if self.target().has_gpu_feature() and not self.using_autoscheduler():
                nothing.compute_root().gpu_tile(x, xi, 64)
                self.out.gpu_tile(x, xi, self.threads)
"""
KERNELS_SECONDS = 0.004


@pytest.fixture(scope="module")
def built():
    """Builds that each test here leaves for the next."""
    return []


class Machine:
    def __init__(self, project, stand_in_cuda):
        self.project = project
        self.log = project.folder.parent / "driver.log"
        self.without_cupy = project.write(
            "../no_cupy/sitecustomize.py", "import sys; sys.modules['cupy'] = None"
        ).parent
        self.environment = stand_in_cuda | {"STAND_IN_CARDS": "3090", "STAND_IN_LOG": str(self.log)}

    def tune(self, *arguments, cupy=True, **environment):
        self.log.unlink(missing_ok=True)
        hidden = {} if cupy else {"PYTHONPATH": f"{self.without_cupy}:{self.project.environment['PYTHONPATH']}"}
        return self.project.tune("--halide-device=cuda", *arguments, **self.environment | hidden | environment)

    def calls(self):
        """For each process, in order: its card, and its calls with their streams."""
        processes = defaultdict(list)
        for pid, card, call, stream in map(str.split, self.log.read_text().splitlines()):
            processes[pid, int(card)].append((call, int(stream)))
        return [(card, calls) for (_, card), calls in processes.items()]

    def last_race(self):
        """Its last process's calls. Memory is measured after it, in a call or two."""
        return [calls for _, calls in self.calls() if [call for call, _ in calls].count("launch") > 4][-1]


@pytest.fixture
def machine(project, stand_in_cuda, built):
    project.write("zeros_generator.py", ZEROS)
    for folder in built[-1:]:
        shutil.copytree(folder / "objects", project.store / "objects", dirs_exist_ok=True)
        for kind in [*folder.glob("cache/v*/build"), *folder.glob("cache/v*/runtime")]:
            shutil.copytree(kind, project.store / kind.relative_to(folder), dirs_exist_ok=True)
    yield Machine(project, stand_in_cuda)
    built.append(project.store)


def describe(machine, cards, **environment):
    script = "from pytest_halide_tune.devices import cuda; print(*cuda.find(), sep='\\n')"
    return machine.project.run("python", "-c", script, **machine.environment | {"STAND_IN_CARDS": cards} | environment)


def test_the_target_and_the_limits_come_from_the_card(machine):
    expected = {
        "K80": (35, 13, 112, 64, None),
        "V100": (70, 80, 96, 64, 32),
        "A100": (80, 108, 164, 64, 32),
        "MIG": (80, 14, 164, 64, 32),
        "3090": (86, 82, 100, 48, 16),
        "H100": (86, 132, 228, 64, 32),
    }
    lines = describe(machine, ",".join(expected)).expect(0).text.splitlines()
    for line, (card, (capability, sms, shared, warps, blocks)) in zip(lines, expected.items(), strict=True):
        limits = {"shared_memory_limit_kb": 48, "shared_memory_sm_limit_kb": shared, "active_warp_limit": warps}
        assert f"limits={limits | ({'active_block_limit': blocks} if blocks else {})}" in line
        assert f"parallelism={sms}, features=('cuda', 'cuda_capability_{capability}')" in line
        assert f"uuid='{'MIG' if card == 'MIG' else 'GPU'}-" in line


def timed_calls(calls, row, process, ignored=" sync_idle download"):
    """The calls from one sample's first launch to the next one's, for the last samples of a process."""
    # Outputs are looked at between some samples.
    text = " ".join(call for call, _ in calls if call != "hold").rpartition("launch")[0].replace(ignored, "")
    return set(map(str.strip, text.split("launch launch")[-row["samples_per_process"][process] + 1 : -1]))


def test_samples_are_timed_by_events_on_cupys_stream_and_hold_nothing_else(machine):
    run = machine.tune("--halide-autoschedulers=Anderson2021", STAND_IN_CARDS="V100,3090", CUDA_VISIBLE_DEVICES="1")
    run.expect(0, "device cuda, NVIDIA GeForce RTX 3090", "timing by CUDA events", "L2 cache warm")
    row, samples = run.row("manual"), run.benchmarks[0]["stats"]["data"]
    assert (row["timer"], row["cold"], row["ran_on"]) == ("events", False, "device")
    assert [statistics.median(samples), row["device_seconds"]] == pytest.approx([KERNELS_SECONDS] * 2)
    assert all(wall >= KERNELS_SECONDS for wall in row["wall_seconds"]) and len(row["wall_seconds"]) == len(samples)
    assert run.row("tuned")["autoscheduler_params"] == {
        "parallelism": "82",
        "shared_memory_limit_kb": "48",
        "shared_memory_sm_limit_kb": "100",
        "active_warp_limit": "48",
        "active_block_limit": "16",
    }
    assert row["gpu"] == {
        "name": "NVIDIA GeForce RTX 3090",
        "uuid": "GPU-00000000-0000-0000-0000-000000000001",
        "driver": "NVIDIA 550.0",
        "sm_clock_mhz": 1695,
        "memory_clock_mhz": 9751,
        "temperature_c": 61,
        "power_w": 215.5,
        "throttle_reasons": [],
        "other_processes": 0,
        "rounds_dropped": 0,
        "rounds_slowed": 0,
    }
    assert {card for card, _ in machine.calls()} == {1}
    race = machine.last_race()
    assert [call for call, _ in race].count("context") == 1
    assert {stream for call, stream in race if call in ("launch", "record", "sync", "upload")} == {1}

    row = machine.tune().expect(0).row("manual")
    assert timed_calls(machine.last_race(), row, -1) == {"record sync record"}


def test_cold_samples_follow_a_flush_that_is_not_timed(machine):
    run = machine.tune("--halide-cold").expect(0, "L2 cache flushed before each call")
    assert run.benchmarks[0]["stats"]["median"] == pytest.approx(KERNELS_SECONDS + 0.001)
    assert timed_calls(machine.last_race(), run.row("manual"), -1) == {"record sync flush sync_idle record"}
    machine.tune("--halide-cold", cupy=False).expect(4, "--halide-cold needs CUDA events, but cupy is not installed")
    machine.project.tune("--halide-cold").expect(4, "needs --halide-device=cuda")


def test_without_cupy_or_nvml_the_synchronised_wall_clock_is_used(machine):
    driver_only = machine.environment["LD_LIBRARY_PATH"].partition(":")[0]
    run = machine.tune(cupy=False, LD_LIBRARY_PATH=driver_only).expect(0, "wall clock, since cupy is not installed")
    row = run.row("manual")
    assert (row["timer"], row["wall_seconds"], row["gpu"]["temperature_c"]) == ("wall", None, None)
    assert run.benchmarks[0]["stats"]["min"] >= KERNELS_SECONDS
    assert timed_calls(machine.last_race(), row, -1) == {"sync"}

    row = machine.tune("--halide-transfers", cupy=False).expect(0).row("manual")
    assert all("download" in between for between in timed_calls(machine.last_race(), row, -1, "nothing"))


def test_events_that_miss_the_work_fail_the_self_check(machine):
    run = machine.tune(STAND_IN_STRAY_EVENTS="1", STAND_IN_NO_SENSORS="1")
    run.expect(0, "wall clock, since the self-check failed: on device 0, events measured")
    assert run.benchmarks[0]["stats"]["min"] >= KERNELS_SECONDS
    assert {run.row("manual")["gpu"][key] for key in ("power_w", "throttle_reasons", "other_processes")} == {None}


def test_throttled_rounds_are_taken_again_within_a_limit(machine):
    run = machine.tune(STAND_IN_THROTTLED="6", STAND_IN_OTHERS="1")
    run.expect(0, "slowed down (SwThermalSlowdown), so", "rounds were dropped", "Another process was using GPU 0")
    assert sum(one > 4 * KERNELS_SECONDS for one in run.benchmarks[0]["stats"]["data"]) < 3
    assert (
        machine.tune(STAND_IN_CAPPED="1").expect(0).row("manual")["gpu"].items()
        >= {"throttle_reasons": ["SwPowerCap"], "rounds_dropped": 0, "rounds_slowed": 0}.items()
    )
    run = machine.tune(STAND_IN_THROTTLED="1000000").expect(0, "did not recover")
    assert run.row("manual")["gpu"]["rounds_dropped"] == 3 * 20


def test_a_short_kernel_is_timed_apart_from_its_launch(machine):
    run = machine.tune(STAND_IN_KERNEL_US="10", STAND_IN_LAUNCH_US="100")
    row = run.expect(0, "The verdict on manual is about launching", "and the device 20.0 us", "device, launch").row(
        "manual"
    )
    assert row["device_seconds"] == pytest.approx(20e-6)
    assert row["launch_seconds"] > 200e-6 < run.benchmarks[0]["stats"]["min"]

    run = machine.tune(STAND_IN_LAUNCH_US="100").expect(0)
    assert run.benchmarks[0]["stats"]["median"] == pytest.approx(KERNELS_SECONDS) and "launching" not in run.text


def test_the_devices_limit_is_timed_as_the_races_are(machine):
    limit = machine.tune(NO_SHORTCUTS="1", STAND_IN_LAUNCH_US="100").expect(0).row("manual")["limit"]
    # One kernel of 2 ms moves 32 KiB, and the pipeline writes half as much. The launch is no part of it.
    assert limit["seconds"] == pytest.approx(0.001)


def test_a_pipeline_that_waits_for_the_device_is_timed_without_a_hold(machine):
    machine.project.write("zeros_generator.py", ZEROS.replace("self.out.gpu_tile(x, xi, self.threads)", "pass"))
    run = machine.tune().expect(0, "partly on the CPU")
    assert run.row("manual")["device_seconds"] is None and run.benchmarks[0]["stats"]["min"] < 0.02
    assert [call for call, _ in machine.last_race()].count("hold") == 3


# Twenty buffers that all live at once, and whose sizes follow `threads`.
MANY_BUFFERS = ZEROS.replace(
    "self.out[x] = nothing[x] + nothing[x + 1]",
    """parts = [hl.Func(f"part{i}") for i in range(20)]
            for part in parts:
                part[x] = nothing[x]
                if self.target().has_gpu_feature():
                    part.compute_root().gpu_tile(x, xi, 64)
            self.out[x] = sum(part[x * self.threads // 32] for part in parts)""",
)
CROWDED_RACE = """
    import sys
    from pathlib import Path
    from pytest_halide_tune.build.recipe import MANUAL
    from pytest_halide_tune.devices.device import Backend
    from pytest_halide_tune.devices.selection import select
    from pytest_halide_tune.generators.sources import SourceTree
    from pytest_halide_tune.generators.variant import Variant
    from pytest_halide_tune.run.race import Group
    from pytest_halide_tune.run.workload import Workload
    from pytest_halide_tune.store.store import Store
    from pytest_halide_tune.verify.context import plain_context, plain_executor

    with plain_executor(store := Store(Path(".halide-tune").resolve())) as executor:
        context = plain_context(store, executor, SourceTree(Path.cwd()), select(executor, Backend.CUDA, None))
        variants = [Variant("zeros_generator.py", "zeros", {"threads": threads}) for threads in (32, 64, 128)]
        builds = [context.builder.build(context.tree, one, MANUAL, context.device.target) for one in variants]
        codes = [one.candidate.code for one in builds]
        workload = Workload(context.runner.signature(codes[0]), executor.scratch, "")
        heat = context.runner.heat([Group({str(i): codes[i % 3] for i in range(24)}, 0, rounds=4)], workload, False)
        assert {len(timing.samples) for timing in heat.timings.values()} == {4}, heat
"""


def test_raced_candidates_keep_their_own_allocations(machine):
    machine.project.write("zeros_generator.py", MANY_BUFFERS)
    script = machine.project.write("race.py", CROWDED_RACE)
    machine.project.run("python", script, **machine.environment, STAND_IN_KERNEL_US="100").expect(0)
    calls = [call for call, _ in machine.last_race()]
    ends = [index for index, call in enumerate(calls) if call == "sync"]
    assert set(calls[ends[-4 * 24 - 1] : ends[-1]]) == {"launch", "sync"}
    assert calls.count("allocate") > 24 * 20 and "free" not in calls

    # A card that can't hold them all still runs the race.
    machine.project.run(
        "python", script, **machine.environment, STAND_IN_KERNEL_US="100", STAND_IN_MEMORY_KB="6000"
    ).expect(0)
    assert ("free", 0) in machine.last_race()


@pytest.mark.parametrize("contexts", ["1", "4"])
def test_no_more_processes_open_a_card_than_it_admits(machine, contexts):
    sizes = "halide_sizes=zeros = {'out': (2048,)}"
    options = [
        "--halide-autoschedulers=Li2018,Anderson2021",
        "--halide-candidates=6",
        "--halide-edits=0",
        "--halide-jobs=8",
    ]
    machine.tune(*options, "-o", sizes, cupy=False, STAND_IN_CONTEXTS=contexts).expect(0)
    assert "refusal" not in machine.log.read_text()


def test_host_cuda_means_the_capability_of_the_card(machine):
    target = machine.tune("--halide-target=host-cuda", cupy=False).expect(0).row("manual")["target"]
    assert "cuda_capability_86" in target and len(machine.project.baselines()) == 1
    assert machine.tune(cupy=False).expect(0).verdicts == {"manual": "unchanged"}

    shutil.rmtree(machine.project.store / "baselines")
    old = target.replace("-cuda_capability_86", "")
    machine.tune(f"--halide-target={old}", cupy=False).expect(0)
    run = machine.tune("--halide-target=host-cuda", cupy=False)
    run.expect(0, f"baseline for the target {old} was not raced", "built for sm_20")
    assert len(machine.project.baselines()) == 2

    only_build = ["--halide-compile-only", "--halide-target=host-cuda", "--halide-autoschedulers=none"]
    machine.project.pytest(*only_build, **machine.environment).expect(0, "cuda_capability_86")
    machine.project.pytest(*only_build, CUDA_VISIBLE_DEVICES="").expect(0, "this builds for sm_20")


def test_cupy_arrays_go_in_and_come_back(machine):
    machine.project.blur()
    test = """
        import cupy, numpy as np, pytest

        def reference(image):
            assert isinstance(image, cupy.ndarray)
            return cupy.asarray(image.get()[:, :-1] + image.get()[:, 1:])

        @pytest.mark.halide("blur_generator.py")
        def test_it(halide_tune):
            image = np.arange(64 * 129, dtype=np.float32).reshape(64, 129)
            halide_tune(inputs={"image": cupy.asarray(image)}, reference=reference)
    """
    machine.project.write("test_it.py", test)
    machine.project.tune("test_it.py", **machine.environment).expect(0, "1 passed")


def test_each_error_comes_with_its_likely_cause(machine):
    def tune(*arguments, **environment):
        return machine.tune(*arguments, cupy=False, **environment)

    target = "--halide-target=host-cuda-cuda_capability_86"
    tune(target, STAND_IN_CARDS="V100").expect(
        1,
        "CUDA_ERROR_INVALID_PTX",
        "asks for capability 8.6, and the Tesla V100-SXM2-16GB has 7.0",
        "cuda_capability_70",
    )
    tune("--halide-args=threads=2048").expect(1, "CUDA_ERROR_INVALID_VALUE", "over 1024 threads in a block")
    tune(STAND_IN_FAULT="allocate 2").expect(1, "CUDA_ERROR_OUT_OF_MEMORY", "24 GiB ran out")
    tune("--halide-args=threads=32 threads=64", STAND_IN_FAULT="sync 700").expect(
        1, "2 failed", "CUDA_ERROR_ILLEGAL_ADDRESS", "A kernel went outside its buffers"
    )
    assert sum(("launch", 0) in calls for _, calls in machine.calls()) == 2
    tune(STAND_IN_FAULT="context 46").expect(1, "Device 0, NVIDIA GeForce RTX 3090, does not work", "probably error 46")
    tune(STAND_IN_FAULT="load 221").expect(1, "libnvidia-ptxjitcompiler is missing")
    tune(STAND_IN_FAULT="load 222").expect(1, "probably error 222", "(NVIDIA 550.0) is too old")
    tune(STAND_IN_OVERRUN="96").expect(1, "It writes 24 values past the end of out.")
    tune(CUDA_VISIBLE_DEVICES="").expect(4, "CUDA_ERROR_NO_DEVICE", "CUDA_VISIBLE_DEVICES")


def test_a_card_that_writes_wrong_values_is_caught(machine):
    machine.project.blur()
    machine.tune("blur_generator.py", cupy=False).expect(1, "8192 of 8192 values of out are wrong")


@pytest.mark.parametrize("processes", [0, 2])
def test_a_gpu_that_dies_is_retired_and_its_work_requeued(machine, processes):
    cards = {"STAND_IN_CARDS": "3090,3090,V100,3090", "STAND_IN_FAULT": f"context 999 1 {processes}"}
    options = ["--halide-devices=0,1,2", "--halide-args=threads=32 threads=64", "--halide-autoschedulers=Li2018"]
    run = machine.tune(*options, cupy=False, **cards)
    run.expect(0, "2 passed", "Device 1 was retired", "device 2, Tesla V100-SXM2-16GB, is left out", "(devices 0, 1)")
    assert {card for card, _ in machine.calls()} == ({0, 1} if processes else {0})
    assert {row["device_index"] for row in run.rows} == {0}
    assert "Dropped" not in run.text and "Li2018: " not in run.text


def test_doctor_runs_each_device_and_says_what_is_wrong(machine, opencl):
    doctor = ("halide-tune", "doctor")
    run = machine.project.run(*doctor, **machine.environment | {"STAND_IN_CARDS": "H100"})
    run.expect(1, "CUDA events agree", "Anderson2021.parallelism=132", "values of mixed are wrong")
    assert re.findall(r"(\w+) +(cpu|opencl 0|cuda 0):", run.text) == [
        ("ok", "cpu"),
        ("ok", "opencl 0"),
        ("BROKEN", "cuda 0"),
    ]

    bare = {"OCL_ICD_VENDORS": str(machine.project.folder), "CUDA_VISIBLE_DEVICES": "", "CXX": "no-such-c++"}
    machine.project.run(*doctor, **bare).expect(0, "apt install pocl-opencl-icd", "apt install g++", "absent  cuda")


def test_each_kernel_is_profiled_by_events(machine):
    row = machine.tune("--halide-profile").expect(0, "The profile of manual").row("manual")
    seconds, details = ({one["name"]: one for one in row[key]} for key in ("stages", "profile"))
    # A busy host can only add to the time between two events.
    assert min(seconds[name]["seconds"] for name in ("nothing", "out")) > 0.99 * KERNELS_SECONDS / 2
    assert [details["nothing"][key] for key in ("allocations", "peak_bytes")] == [1, 4 * 4097]
    assert (details["out"]["threads"], row["costs"]["peak_bytes"]) == (pytest.approx(4096), 4 * 4097)
