from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.devices.device import Backend, Device, Hardware
from pytest_halide_tune.frontend.interface import SEED
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings

CPU = Device(Backend.CPU, (Hardware("A CPU", 6),), "x86", "x86")
GPU = Device(Backend.CUDA, (Hardware("A GPU", 80, limits={"active_warp_limit": 64}),), "x86-cuda", "x86")


def test_cheap_answers_come_first_then_presets_and_then_probes():
    preset = Recipe("Li2018", {"parallelism": "3"})
    settings = SearchSettings(("Adams2019", "Li2018"), recipes=(preset, Recipe("Anderson2021")), probes=2, seed=1)
    planned = plan.recipes(settings, CPU)
    assert list(map(str, planned)) == [
        "Li2018",
        "Adams2019",
        "Li2018",
        "Adams2019 probe 100001",
        "Adams2019 probe 100002",
    ]
    assert [recipe.params["parallelism"] for recipe in planned] == ["6", "6", "3", "6", "6"]
    assert plan.probe_number(planned[-1]) == 1


def test_no_probe_has_the_seed_that_means_the_clock():
    assert plan.probes(Recipe("Adams2019"), 0, [0])[0].params[SEED] == "1"


def test_each_autoscheduler_is_told_what_it_understands_of_a_gpu():
    planned = plan.recipes(SearchSettings(("Mullapudi2016", "Anderson2021"), probes=0, weights="abc"), GPU)
    assert planned == [
        Recipe("Mullapudi2016", {"experimental_gpu_schedule": "1"}),
        Recipe("Anderson2021", {"parallelism": "80", "active_warp_limit": "64"}, "abc"),
    ]


def test_only_a_beam_search_has_a_cheaper_form():
    assert plan.cheaper(Recipe("Adams2019")) == Recipe("Adams2019", {"beam_size": "1"})
    assert plan.cheaper(Recipe("Adams2019", {"beam_size": "1"})) is plan.cheaper(Recipe("Li2018")) is None
