from pytest_halide_tune.devices import cpu


def test_features_that_a_virtual_machine_hides_are_dropped():
    zen4 = "x86-64-linux-tune_znver4-avx-avx2-avx512-avx512_cannonlake-avx512_skylake-avx512_zen4-f16c-fma-sse41"
    flags = {"sse4_1", "avx", "avx2", "f16c", "fma"}
    assert cpu.supported_part(zen4, flags) == "x86-64-linux-tune_znver4-avx-avx2-f16c-fma-sse41"
    skylake = flags | {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq"}
    assert cpu.unsupported(zen4, skylake) == ["avx512_cannonlake", "avx512_zen4"]


def test_a_target_uses_what_its_features_imply():
    assert cpu.flags_used_by("x86-64-linux-cuda") == set()
    assert cpu.flags_used_by("x86-64-linux-avx2") == {"avx2", "avx", "sse4_1", "fma", "f16c", "bmi2"}
    assert {"sse4a", "avx2"} <= cpu.flags_used_by("x86-64-linux-avx512_zen4")
    assert "sse4a" not in cpu.flags_used_by("x86-64-linux-avx512_zen4-avx512_sapphirerapids")
