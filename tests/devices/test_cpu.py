from pytest_halide_tune.devices import cpu


def test_features_that_a_virtual_machine_hides_are_dropped():
    zen4 = "x86-64-linux-tune_znver4-avx-avx2-avx512-avx512_cannonlake-avx512_skylake-avx512_zen4-f16c-fma-sse41"
    flags = {"sse4_1", "avx", "avx2", "f16c", "fma"}
    assert cpu.supported_part(zen4, flags) == "x86-64-linux-tune_znver4-avx-avx2-f16c-fma-sse41"
    skylake = flags | {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq"}
    assert cpu.unsupported(zen4, skylake) == ["avx512_cannonlake", "avx512_zen4"]
