"""A candidate faults on as many pages in a race as by itself. Faults are counted, so no time matters."""

import ctypes
import multiprocessing
import resource
import statistics

import pytest

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.runtime.call import Loader
from pytest_halide_tune.runtime.linking import Linker

CHAIN = """
    import halide as hl

    @hl.generator(name="chain")
    class Chain:
        blocks = hl.GeneratorParam(1)
        kib = hl.GeneratorParam(1024)
        out = hl.OutputBuffer(hl.Int(32), 1)

        def generate(self):
            x, last = hl.Var("x"), self.kib * 256 - 1
            tables = [hl.Func(f"table{index}") for index in range(self.blocks)]
            for index, table in enumerate(tables):
                table[x] = x + index
                table.compute_root().vectorize(x, 8)
            self.out[x] = sum(table[hl.clamp(x, 0, 9)] + table[last] for table in tables)
            self.out.set_estimates([(0, 8)])
"""
PR_SET_THP_DISABLE = 41
# By its number of blocks, and the KiB in each.
SHAPES = {"one": (1, 16384), "two": (2, 4096), "three": (3, 4096), "tiny": (2, 32), "past the limit": (1, 33 << 10)}


def faults_in_turns(linker, codes, workload, for_a_race):
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # Huge pages would make the counts vary.
    loader = Loader(linker, Backend.CPU)
    if for_a_race:
        loader.share_heap()
        # As a worker's may be: with raised thresholds, and a hole that any of the small blocks fit in.
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(30 << 20)))
        hole, _ = libc.malloc(14 << 20), libc.malloc(14 << 20)
        libc.free(ctypes.c_void_p(hole))
    calls = {name: loader.call(code, workload) for name, code in codes.items()}
    faults = {name: [] for name in codes}
    for name in [*codes, *codes, *reversed(codes)] * 3:
        calls[name].take_turn()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        calls[name].time()
        faults[name].append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    return {name: statistics.median(counts) for name, counts in faults.items()}


@pytest.fixture
def race(direct):
    prepared = direct.source(CHAIN)
    recipes = {name: Recipe(MANUAL.scheduler, knobs={"blocks": n, "kib": kib}) for name, (n, kib) in SHAPES.items()}
    codes = {name: prepared.builder.build(recipe).candidate.code for name, recipe in recipes.items()}
    linker = Linker(direct.context.store.objects, direct.folder)

    def run(*names, for_a_race=True):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            entrants = {name: codes[name] for name in names}
            return pool.apply(faults_in_turns, (linker, entrants, prepared.raced.workload, for_a_race))

    return run


def test_no_candidate_spares_another_its_page_faults_or_adds_to_them(race):
    together = race(*SHAPES)
    assert together["one"] == together["tiny"] == 0
    assert together["two"] > 0 and together["past the limit"] > 0
    for name in ("one", "two", "three", "past the limit"):
        alone = race(name, for_a_race=False)[name]
        assert together[name] == pytest.approx(alone, rel=0.25), name


def test_thresholds_that_the_user_has_fixed_are_left_alone(race, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", str(1 << 30))
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(16 << 20))
    assert race("two") == {"two": 0}
