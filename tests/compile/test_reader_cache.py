from types import SimpleNamespace

import pytest

from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.compile.programs import Programs
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.store.store import Store


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Asks a store for a Halide's reader, and tells whether it had to be compiled."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))

    def ask(store, version="21.0.0"):
        jobs = []
        executor = SimpleNamespace(
            scratch=tmp_path, progress=Progress(), run=lambda job, _: jobs.append(job) or version.encode()
        )
        reader = Programs(Store(tmp_path / store), executor, None).reader(Installation(version))
        assert reader.read_text() == version
        return bool(jobs)

    return ask


def test_the_reader_is_compiled_once_for_each_user_and_halide(compiles):
    assert [compiles("a"), compiles("b"), compiles("b", "19.0.0"), compiles("c", "19.0.0")] == [
        True,
        False,
        True,
        False,
    ]


def test_a_damaged_reader_is_compiled_again(compiles, tmp_path):
    compiles("a")
    next(tmp_path.glob("user/**/*.o")).write_text("damaged")
    assert [compiles("b"), compiles("c")] == [True, False]


def test_a_user_whose_cache_cannot_be_written_still_has_the_stores_copy(compiles, tmp_path):
    (tmp_path / "user").touch()
    assert [compiles("a"), compiles("a"), compiles("b")] == [True, False, True]
