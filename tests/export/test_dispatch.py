"""The generated dispatcher, compiled, over functions that only say which variant they are."""

import ctypes
import math
from dataclasses import replace

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.export import dispatch
from pytest_halide_tune.export.drop_in import drop_ins
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.frontend.variant import Function, Generator, Parameter, ParameterKind
from pytest_halide_tune.ir.signature import Argument, ArgumentKind

NASTY = 'a"); abort(); /* ??/ \\ é\n'
GENERATOR = Generator(
    "odd name",
    {
        "int": Parameter(ParameterKind.INT, -(2**40)),
        "gain": Parameter(ParameterKind.FLOAT, 0.1),
        "flip": Parameter(ParameterKind.BOOL, False),
        "src.type": Parameter(ParameterKind.TEXT, "uint8"),
        "taps": Parameter(ParameterKind.TEXT, "1,2"),
    },
)


def member(path="a.py", **params):
    arguments = (Argument("out", ArgumentKind.OUTPUT, "uint8"),)
    routing = dispatch.Routing(Machine("cpu", "host", (), 0), (dispatch.Shipped(None, "manual"),), ())
    return dispatch.Member(str(params), path, GENERATOR.configuration(params), arguments, (routing,))


def test_each_kind_of_value_selects_its_variant(compiled):
    sets = [{}, {"int": 3}, {"gain": 0.5}, {"flip": True}, {"src.type": NASTY}, {"taps": "1,2,0.5"}, {"taps": ""}]
    (planned,) = dispatch.dispatchers([member(**params) for params in sets])
    library = compiled(planned, lambda chosen, _: planned.members.index(chosen))
    library.tuned_odd_name_exists.restype = ctypes.c_bool

    def call(whole=-(2**40), gain=0.1, flip=False, text=b"uint8", taps=(1, 2)):
        listed = (ctypes.c_double * len(taps))(*taps), ctypes.c_size_t(len(taps))
        params = (ctypes.c_int64(whole), ctypes.c_double(gain), ctypes.c_bool(flip), text, *listed)
        status = library.tuned_odd_name(*params, None)
        assert library.tuned_odd_name_exists(*params) == (status != -1000)
        return status

    found = [
        call(),
        call(whole=3),
        call(gain=0.5),
        call(flip=True),
        call(text=NASTY.encode()),
        call(taps=(1, 2, 0.5)),
        call(taps=()),
    ]
    assert found == list(range(7))
    assert call(gain=ctypes.c_float(0.1).value) == 0
    assert {call(whole=3, flip=True), call(gain=0.11), call(text=None), call(text=b"uint"), call(taps=(1,))} == {-1000}


def test_floats_that_differ_only_in_double_precision_are_told_apart():
    (planned,) = dispatch.dispatchers([member(), member(gain=0.1 + 1e-12)])
    assert "gain == 0.100000000001" in "".join(planned.finder())


def test_an_infinite_default_can_be_matched():
    generator = Generator("clip", {"limit": Parameter(ParameterKind.FLOAT, -math.inf)})
    (planned,) = dispatch.dispatchers([dispatch.Member("", "a.py", generator.configuration({}), (), ())])
    assert "(float)limit == (float)(-1.0 / 0.0)" in planned.finder()[0]


def test_two_generators_of_one_name_are_refused():
    with pytest.raises(TuneError, match="would both be the C function tuned_odd_name"):
        dispatch.dispatchers([member(), member("b.py")])


@pytest.mark.parametrize(("gpus", "backends"), [((), ["cpu"]), (("opencl",), ["opencl", "cpu"])])
def test_a_cmake_library_runs_on_a_gpu_only_if_its_callers_expect_that(gpus, backends):
    routings = tuple(
        dispatch.Routing(Machine(backend, backend, (), 0), (), ()) for backend in ("cuda", "opencl", "cpu")
    )
    configuration = replace(Generator("a", {}).configuration({}), function=Function("a", False, gpus))
    everywhere = dispatch.Member("", "CMakeLists.txt", configuration, (), routings)
    assert [routing.machine.backend for routing in everywhere.routings_for_its_library] == backends
    assert len(drop_ins(dispatch.dispatchers([everywhere]))) == 1
    assert not drop_ins(dispatch.dispatchers([replace(everywhere, routings=routings[:1])]))
