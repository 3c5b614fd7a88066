import pytest

from pytest_halide_tune.cli import doctor
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend import wheel


def install(folder, module, name=None, version=None):
    (folder / module).mkdir(parents=True)
    (folder / module / "__init__.py").touch()
    if name:
        (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def test_doctor_gives_the_version_of_what_an_import_would_load(tmp_path, monkeypatch):
    monkeypatch.delitem(doctor.sys.modules, "cupy", raising=False)
    for index, (distribution, shown) in enumerate(
        [
            (("cupy-cuda12x", "1.0"), "cupy-cuda12x 1.0"),
            (("cupy-cuda13x", "2.0"), "cupy-cuda13x 2.0"),
            ((), "an unknown version"),
        ]
    ):
        install(tmp_path / str(index), "cupy", *distribution)
        monkeypatch.syspath_prepend(tmp_path / str(index))
        (found,) = (library for library in doctor._libraries() if library.what == "cupy")
        assert found.detail == f"{shown} in {tmp_path / str(index) / 'cupy'}"


def test_a_halide_that_shadows_the_wheel_does_not_take_its_version(tmp_path, monkeypatch):
    monkeypatch.delitem(doctor.sys.modules, "halide", raising=False)
    wheel.folder()
    install(tmp_path, "halide")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TuneError, match="is not the wheel's"):
        wheel.version.__wrapped__()
