"""CUDA's particulars, on the emulated card with faults and fixed times injected. See its README."""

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
    def __init__(self, project, emulated_cuda):
        self.project = project
        self.log = project.folder.parent / "driver.log"
        injected = {"CARDS": "3090", "LOG": str(self.log), "KERNEL_US": "2000"}
        project.always(emulated_cuda | self._variables(injected))

    @staticmethod
    def _variables(given):
        return {
            name if name.startswith(("CUDA_", "LD_", "NO_SH")) else f"EMULATED_CUDA_{name}": value
            for name, value in given.items()
        }

    def tune(self, *arguments, **given):
        self.log.unlink(missing_ok=True)
        return self.project.tune("--halide-device=cuda", *arguments, **self._variables(given))

    def run(self, *command, **given):
        return self.project.run(*command, **self._variables(given))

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
def machine(project, emulated_cuda, built):
    project.write("zeros_generator.py", ZEROS)
    for folder in built[-1:]:
        shutil.copytree(folder / "objects", project.store / "objects", dirs_exist_ok=True)
        for kind in folder.glob("cache/v*/build"):
            shutil.copytree(kind, project.store / kind.relative_to(folder), dirs_exist_ok=True)
    yield Machine(project, emulated_cuda)
    built += [project.store] * (project.store / "objects").exists()


def describe(machine, cards):
    script = "from pytest_halide_tune.devices import cuda; print(*cuda.find(), sep='\\n')"
    return machine.run("python", "-c", script, CARDS=cards)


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


def timed_calls(calls, row, process, ignored=" download"):
    """The calls from one sample's first launch to the next one's, for the last samples of a process."""
    # Outputs are looked at between some samples.
    text = " ".join(call for call, _ in calls if call != "hold").rpartition("launch")[0].replace(ignored, "")
    return set(map(str.strip, text.split("launch launch")[-row["samples_per_process"][process] + 1 : -1]))


def test_samples_are_timed_by_events_and_hold_nothing_else(machine):
    run = machine.tune("--halide-autoschedulers=Anderson2021", CARDS="V100,3090", CUDA_VISIBLE_DEVICES="1")
    run.expect(0, "device cuda, Emulated NVIDIA GeForce RTX 3090", "timing by CUDA events", "L2 cache warm")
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
        "name": "Emulated NVIDIA GeForce RTX 3090",
        "uuid": "GPU-00000000-0000-0000-0000-000000000001",
        "driver": "NVIDIA 550.0",
        "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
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
    assert {stream for _, stream in race} == {0}

    row = machine.tune().expect(0).row("manual")
    assert timed_calls(machine.last_race(), row, -1) == {"record sync record"}


def test_cold_samples_follow_a_flush_that_is_not_timed(machine):
    run = machine.tune("--halide-cold").expect(0, "L2 cache flushed before each call")
    assert run.benchmarks[0]["stats"]["median"] == pytest.approx(KERNELS_SECONDS)
    assert timed_calls(machine.last_race(), run.row("manual"), -1) == {"record sync fill sync record"}
    machine.tune("--halide-cold", STRAY_EVENTS="1").expect(4, "--halide-cold needs CUDA events, but the self-check")
    machine.project.tune("--halide-cold", "--halide-device=cpu").expect(4, "needs --halide-device=cuda")


def test_events_need_neither_cupy_nor_nvml(machine):
    driver_only = machine.project.environment["LD_LIBRARY_PATH"].partition(":")[0]
    without_cupy = machine.project.write("../no_cupy/sitecustomize.py", "import sys; sys.modules['cupy'] = None").parent
    path = f"{without_cupy}:{machine.project.environment['PYTHONPATH']}"
    run = machine.project.tune("--halide-device=cuda", LD_LIBRARY_PATH=driver_only, PYTHONPATH=path).expect(0)
    assert (run.row("manual")["timer"], run.row("manual")["gpu"]["temperature_c"]) == ("events", None)


def test_a_view_is_copied_in_one_call_when_verified_and_when_transfers_are_timed(machine):
    machine.project.blur()
    test = """
        import numpy as np, pytest

        @pytest.mark.halide("blur_generator.py")
        def test_it(halide_tune):
            halide_tune(inputs={"image": np.ones((64, 200), np.float32)[:, :129]})
    """
    machine.project.write("test_it.py", test)
    row = machine.tune("test_it.py", "--halide-transfers").expect(0).row("manual")
    assert "200" in row["workload"]
    logs = [" ".join(call for call, _ in calls) for _, calls in machine.calls()]
    assert not any("upload upload" in text for text in logs)
    assert any("record upload launch download record sync" in text for text in logs)


def test_the_default_is_the_gpu_unless_the_store_is_all_for_this_cpu(machine):
    project = machine.project
    project.tune(CUDA_VISIBLE_DEVICES="").expect(0, "device cpu", "(the default, since no GPU was found)")
    project.tune().expect(0, "device cpu", "the store's baselines are all for this CPU")
    machine.tune().expect(0, "its times are modelled, and are not a GPU's", "(cuda, emulated on the CPU)")
    assert project.tune().expect(0, "since this machine has a GPU").row("manual")["backend"] == "cuda"


TALL = """
    import halide as hl

    @hl.generator(name="tall")
    class Tall:
        image = hl.InputBuffer(hl.UInt(8), 2)
        out = hl.OutputBuffer(hl.UInt(8), 2)

        def generate(self):
            x, y, xi = hl.vars("x y xi")
            self.out[x, y] = self.image[x, y] + 1
            for buffer in (self.image, self.out):
                buffer.set_estimates([(0, 4), (0, 70000)])
            if self.target().has_gpu_feature():
                self.out.gpu_tile(x, xi, 4).gpu_blocks(y)
"""


def test_too_many_blocks_along_y_are_named(machine):
    machine.project.write("tall_generator.py", TALL)
    machine.tune("tall_generator.py").expect(1, "CUDA_ERROR_INVALID_VALUE", "over 65535 blocks along y or z")


def test_events_that_miss_the_work_fail_the_self_check(machine):
    run = machine.tune(STRAY_EVENTS="1", NO_SENSORS="1")
    run.expect(0, "wall clock, since the self-check failed: on device 0, events measured")
    assert run.benchmarks[0]["stats"]["min"] >= KERNELS_SECONDS
    assert (run.row("manual")["timer"], run.row("manual")["wall_seconds"]) == ("wall", None)
    assert timed_calls(machine.last_race(), run.row("manual"), -1) == {"sync"}
    assert {run.row("manual")["gpu"][key] for key in ("power_w", "throttle_reasons", "other_processes")} == {None}


def test_throttled_rounds_are_taken_again_within_a_limit(machine):
    run = machine.tune(THROTTLED="6", OTHERS="1")
    run.expect(0, "slowed down (SwThermalSlowdown), so", "rounds were dropped", "Another process was using GPU 0")
    assert sum(sample > 4 * KERNELS_SECONDS for sample in run.benchmarks[0]["stats"]["data"]) < 3
    assert (
        machine.tune(CAPPED="1").expect(0).row("manual")["gpu"].items()
        >= {"throttle_reasons": ["SwPowerCap"], "rounds_dropped": 0, "rounds_slowed": 0}.items()
    )
    run = machine.tune(THROTTLED="1000000").expect(0, "did not recover")
    assert run.row("manual")["gpu"]["rounds_dropped"] == 3 * 20


def test_a_short_kernel_is_timed_apart_from_its_launch(machine):
    run = machine.tune(KERNEL_US="10", LAUNCH_US="100")
    row = run.expect(0, "The verdict on manual is about launching", "and the device 20.0 us", "device, launch").row(
        "manual"
    )
    assert row["device_seconds"] == pytest.approx(20e-6)
    assert row["launch_seconds"] > 200e-6 < run.benchmarks[0]["stats"]["min"]

    # Our own events are no part of launching.
    run = machine.tune(KERNEL_US="10", RECORD_US="200").expect(0)
    assert run.benchmarks[0]["stats"]["min"] < 200e-6

    run = machine.tune(LAUNCH_US="100").expect(0)
    assert run.benchmarks[0]["stats"]["median"] == pytest.approx(KERNELS_SECONDS) and "launching" not in run.text


def test_the_devices_limit_is_timed_as_the_races_are(machine):
    limit = machine.tune(NO_SHORTCUTS="1", LAUNCH_US="100").expect(0).row("manual")["limit"]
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
    from pytest_halide_tune.compile.recipe import MANUAL
    from pytest_halide_tune.devices.device import Backend
    from pytest_halide_tune.devices.selection import select
    from pytest_halide_tune.frontend.source_tree import SourceTree
    from pytest_halide_tune.frontend.variant import Variant
    from pytest_halide_tune.measure.race import Group
    from pytest_halide_tune.workload.workload import Workload
    from pytest_halide_tune.store.store import Store
    from pytest_halide_tune.verify.context import plain_context, plain_executor

    with plain_executor(store := Store(Path(".halide-tune").resolve())) as executor:
        context = plain_context(store, executor, SourceTree(Path.cwd()), select(executor, Backend.CUDA, None))
        variants = [Variant("zeros_generator.py", "zeros", {"threads": threads}) for threads in (32, 64, 128)]
        builds = [context.builder_of(variant).build(MANUAL) for variant in variants]
        codes = [build.candidate.code for build in builds]
        workload = Workload(context.inspector.signature(codes[0]), executor.scratch, "")
        heat = context.measurer.race([Group({str(i): codes[i % 3] for i in range(24)}, 0, rounds=4)], workload, False)
        assert {len(timing.samples) for timing in heat.timings.values()} == {4}, heat
"""


def test_raced_candidates_keep_their_own_allocations(machine):
    machine.project.write("zeros_generator.py", MANY_BUFFERS)
    script = machine.project.write("race.py", CROWDED_RACE)
    machine.run("python", script, KERNEL_US="100").expect(0)
    calls = [call for call, _ in machine.last_race()]
    ends = [index for index, call in enumerate(calls) if call == "sync"]
    assert set(calls[ends[-4 * 24 - 1] : ends[-1]]) == {"launch", "sync"}
    assert calls.count("allocate") > 24 * 20 and "free" not in calls

    # A card that can't hold them all still runs the race.
    machine.run("python", script, KERNEL_US="100", MEMORY_KB="6000").expect(0)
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
    machine.tune(*options, "-o", sizes, CONTEXTS=contexts).expect(0)
    assert "refusal" not in machine.log.read_text()


def test_host_cuda_means_the_capability_of_the_card(machine):
    target = machine.tune("--halide-target=host-cuda").expect(0).row("manual")["target"]
    assert "cuda_capability_86" in target and len(machine.project.baselines()) == 1
    assert machine.tune().expect(0).verdicts == {"manual": "unchanged"}

    shutil.rmtree(machine.project.store / "baselines")
    old = target.replace("-cuda_capability_86", "")
    machine.tune(f"--halide-target={old}").expect(0)
    run = machine.tune("--halide-target=host-cuda")
    assert run.expect(0, "it was held to that of", old).row("manual")["earlier_from"] == "rebuilt"
    assert len(machine.project.baselines()) == 2

    only_build = ["--halide-compile-only", "--halide-target=host-cuda", "--halide-autoschedulers=none"]
    machine.project.pytest(*only_build).expect(0, "cuda_capability_86")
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
    # pytest's own process now has a context, and in a container NVML gives it an id that we don't know.
    for others in (0, 1):
        variables = {"LD_LIBRARY_PATH": machine.project.environment["LD_LIBRARY_PATH"], "OTHERS": str(others)}
        run = machine.tune("test_it.py", CONTAINER="1", **variables).expect(0, "1 passed")
        assert run.row("manual")["gpu"]["other_processes"] == others


def test_each_error_comes_with_its_likely_cause(machine):
    def tune(*arguments, **environment):
        return machine.tune(*arguments, **environment)

    target = "--halide-target=host-cuda-cuda_capability_86"
    tune(target, CARDS="V100").expect(
        1,
        "CUDA_ERROR_INVALID_PTX",
        "asks for capability 8.6, and the Emulated Tesla V100-SXM2-16GB has 7.0",
        "cuda_capability_70",
    )
    tune("--halide-args=threads=2048").expect(1, "CUDA_ERROR_INVALID_VALUE", "over 1024 threads in a block")
    tune(FAULT="allocate 2").expect(1, "CUDA_ERROR_OUT_OF_MEMORY", "24 GiB ran out")
    tune("--halide-args=threads=32 threads=64", FAULT="sync 700").expect(
        1, "2 failed", "CUDA_ERROR_ILLEGAL_ADDRESS", "A kernel went outside its buffers"
    )
    # The timer's self-check, and then one process for each.
    assert sum(("launch", 0) in calls for _, calls in machine.calls()) == 3
    tune(FAULT="context 46").expect(1, "Device 0, Emulated NVIDIA GeForce RTX 3090, does not work", "probably error 46")
    tune(FAULT="load 221").expect(1, "libnvidia-ptxjitcompiler is missing")
    tune(FAULT="load 222").expect(1, "probably error 222", "(NVIDIA 550.0) is too old")
    tune(OVERRUN="96").expect(1, "It writes 24 values past the end of out.")
    tune(CUDA_VISIBLE_DEVICES="").expect(4, "CUDA_ERROR_NO_DEVICE", "CUDA_VISIBLE_DEVICES")


def test_a_card_that_writes_wrong_values_is_caught(machine):
    machine.project.blur()
    machine.tune("blur_generator.py", CORRUPT="1").expect(1, "1 of 8192 values of out")


@pytest.mark.parametrize("processes", [0, 2])
def test_a_gpu_that_dies_is_retired_and_its_work_requeued(machine, processes):
    cards = {"CARDS": "3090,3090,V100,3090", "FAULT": f"context 999 1 {processes}"}
    options = ["--halide-devices=0,1,2", "--halide-args=threads=32 threads=64", "--halide-autoschedulers=Li2018"]
    run = machine.tune(*options, **cards)
    run.expect(
        0, "2 passed", "Device 1 was retired", "device 2, Emulated Tesla V100-SXM2-16GB, is left out", "(devices 0, 1)"
    )
    assert {card for card, _ in machine.calls()} == ({0, 1} if processes else {0})
    assert {row["device_index"] for row in run.rows} == {0}
    assert "could not use" not in run.text and "Li2018: " not in run.text


def test_doctor_runs_each_device_and_says_what_is_wrong(machine, opencl):
    doctor = ("halide-tune", "doctor")
    run = machine.run(*doctor, CARDS="H100", CORRUPT="1")
    run.expect(1, "CUDA events agree", "Anderson2021.parallelism=132", "values of mixed")
    assert re.findall(r"(\w+) +(cpu|opencl 0|cuda 0):", run.text) == [
        ("ok", "cpu"),
        ("ok", "opencl 0"),
        ("BROKEN", "cuda 0"),
    ]

    bare = {"OCL_ICD_VENDORS": str(machine.project.folder), "CUDA_VISIBLE_DEVICES": "", "CXX": "no-such-c++"}
    machine.project.run(*doctor, **bare).expect(1, "apt install pocl-opencl-icd", "apt install g++", "absent  cuda")


def test_each_kernel_is_profiled_by_events(machine):
    row = machine.tune("--halide-profile", LAUNCH_US="1000").expect(0, "The profile of manual").row("manual")
    seconds, details = ({stage["name"]: stage for stage in row[key]} for key in ("stages", "profile"))
    assert [seconds[name]["seconds"] for name in ("nothing", "out")] == pytest.approx([KERNELS_SECONDS / 2] * 2)
    # Each kernel's events are queued behind a hold, so that its launch is not between them.
    calls = (" ".join(call for call, _ in calls) for _, calls in machine.calls())
    assert any("hold record launch record hold record launch record" in text for text in calls)
    assert [details["nothing"][key] for key in ("allocations", "peak_bytes")] == [1, 4 * 4097]
    assert (details["out"]["threads"], row["costs"]["peak_bytes"]) == (pytest.approx(4096), 4 * 4097)
