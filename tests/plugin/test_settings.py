import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.plugin.options import declarations, parsers, settings
from pytest_halide_tune.verify.comparison import Tolerance

NUMERIC = [
    name
    for name, metavar, _ in declarations.OPTIONS
    if metavar in ("N", "GIB", "SECONDS", "PERCENT", "RATIO", "NUMBER")
]


@pytest.fixture
def read(pytester):
    return lambda *arguments: settings.read(pytester.parseconfig("-p", "no:hypothesispytest", *arguments))


@pytest.mark.parametrize("name", [*NUMERIC, "devices"])
def test_any_number_is_taken_or_refused_by_name(read, name):
    for text in ("1e308", "1e999", "-1e308", "5e-324", "nan", "9" * 5000):
        try:
            read(f"--halide-{name}={text}")
        except TuneError as error:
            assert str(error).startswith(f"--halide-{name}: expected")


def test_limits_are_in_bytes_however_large_or_small(read):
    huge, tiny = read("--halide-memory-limit=1e308", "--halide-cache-limit=1e308"), read("--halide-memory-limit=1e-30")
    assert (huge.run_limits.memory_bytes, huge.cache_bytes, tiny.build_limits.memory_bytes) == (2**63, 2**63, 1)
    assert read("--halide-cache-limit=0.5").cache_bytes == 2**29


@pytest.mark.parametrize("name", ["threshold", "min_speedup", "rtol", "atol"])
def test_a_markers_number_that_no_float_holds_is_refused(read, name):
    with pytest.raises(TuneError, match=name):
        read().overridden({name: 10**400})


def test_the_marker_wins_over_the_command_line_and_that_over_the_configuration(read, pytester):
    pytester.makeini("[pytest]\nhalide_threshold = 7\nhalide_rtol = 0.1\nhalide_seed = 4")
    given = read("--halide-threshold=5%", "--halide-rtol=0.2").overridden({"rtol": 0.3})
    assert (given.search.seed, given.gate.threshold, given.tolerance) == (4, 5, Tolerance(0.3))


@pytest.mark.parametrize(
    ("arguments", "edits"),
    [
        ([], 10**9),
        (["--halide-candidates=3"], 10**9),
        (["--halide-budget=9"], 10**9),
        (["--halide-budget=9", "--halide-edits=1"], 1),
    ],
)
def test_only_its_own_option_limits_the_edits(read, arguments, edits):
    assert read(*arguments).search.edits == edits


def test_autoschedulers_that_do_not_suit_the_device_are_left_out(read):
    given = read("--halide-autoschedulers=adams2019, anderson2021")
    assert given.suited_to(Backend.CUDA).search.autoschedulers == ("Anderson2021",)
    assert read("--halide-autoschedulers=None").suited_to(Backend.CPU).search.autoschedulers == ()


def test_lines_of_the_configuration():
    assert parsers.cxx("*.cpp = 'a b.cpp' -DX=1") == ("*.cpp", ("a b.cpp", "-DX=1"))
    assert [parsers.indices(text) for text in ("1, 0,1", "All")] == [(1, 0), ()]
