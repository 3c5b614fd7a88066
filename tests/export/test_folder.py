import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.export import folder


@pytest.fixture
def install(tmp_path_factory):
    def run(destination, files):
        new = tmp_path_factory.mktemp("new")
        for name, text in files.items():
            (new / name).parent.mkdir(exist_ok=True)
            (new / name).write_text(text)
        folder.seal(new, {"generators": {}})
        return folder.install(new, destination)

    return run


def contents(top):
    return {
        str(path.relative_to(top)): path.is_file() and path.read_text()
        for path in top.rglob("*")
        if path.name != folder.MANIFEST
    }


def test_only_the_exports_own_files_are_touched(tmp_path, install):
    install(tmp_path, {"lib/a": "1", "old/b": "1", "c": "1", "d": "1"})
    (tmp_path / ".git" / "refs").mkdir(parents=True)
    for name in ("lib/mine", "c", "d"):
        (tmp_path / name).write_text("mine")
    tmp_path.chmod(0o750)
    before = tmp_path.stat()
    notes = install(tmp_path, {"lib/a": "2", "c": "2"})
    assert notes == [
        f"{tmp_path}/c had been edited, and was replaced.",
        f"{tmp_path}/d had been edited, and is no longer exported.",
    ]
    assert contents(tmp_path) == {
        ".git": False,
        ".git/refs": False,
        "lib": False,
        "lib/a": "2",
        "lib/mine": "mine",
        "c": "2",
        "d": "mine",
    }
    assert (tmp_path.stat().st_mode, tmp_path.stat().st_ino) == (before.st_mode, before.st_ino)
    with pytest.raises(TuneError, match="lib/mine is in the way"):
        install(tmp_path, {"lib/mine": "3"})


@pytest.mark.parametrize("moves", range(4))
def test_one_that_is_cut_short_is_mended_by_the_next(tmp_path, install, monkeypatch, moves):
    install(tmp_path, {"a": "1"})
    left, move = iter(range(moves)), shutil.move
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(shutil, "move", lambda *paths: (next(left), move(*paths)))
        install(tmp_path, {"a": "2", "b": "2"})
    assert ("generators" in json.loads((tmp_path / folder.MANIFEST).read_text())) == (moves == 0)
    assert install(tmp_path, {"a": "3"}) == [] and contents(tmp_path) == {"a": "3"}


def test_several_at_once_leave_one_whole(tmp_path, install):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: install(tmp_path / "out", {"a": text, f"only{text}": text}), "01234567"))
    assert len(contents(tmp_path / "out")) == 2 and folder.is_intact(
        tmp_path / "out", folder.earlier_manifest(tmp_path / "out")
    )
