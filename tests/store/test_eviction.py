import os
from dataclasses import dataclass

import pytest

from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.store.store import Store

SIZE = 100_000


@dataclass
class Note:
    text: str


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def add(store, age):
    name = store.objects.add(os.urandom(SIZE))
    os.utime(store.objects.path(name), (1e9 - age, 1e9 - age))
    return name


def present(store, names):
    return [store.objects.path(name).exists() for name in names]


def test_what_was_used_longest_ago_goes_first(store):
    names = [add(store, age) for age in (4, 3, 2, 1)]
    assert store.objects.intact(names[0])
    store.trim(int(2.5 * SIZE))
    assert present(store, names) == [True, False, False, True]


def test_entries_go_with_their_folders(store):
    store.cache.put("key", Note("text"))
    store.trim(10**6)
    assert store.cache.get(Note, "key") == Note("text")
    store.trim(0)
    assert list(store.cache.folder.glob("v*/*/*")) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_baseline_that_cannot_be_read_keeps_its_objects(store, encoding):
    names = [add(store, 2), add(store, 1)]
    (file := Baselines(store).folder / "a" / "b" / "c.json").parent.mkdir(parents=True)
    file.write_text(f'<<<<<<< HEAD\n"pipeline": "{names[0]}"', encoding)
    store.trim(0)
    assert present(store, names) == [True, False]
    assert file.exists()


def test_nothing_goes_while_another_run_is_going_on(store):
    names = [add(store, 1)]
    with store.scratch():
        store.trim(0)
        assert present(store, names) == [True]
    store.trim(0)
    assert present(store, names) == [False]


def test_another_users_run_holds_eviction_off_only_while_it_is_alive(store, monkeypatch):
    names = [add(store, 1)]
    with store.scratch() as private:
        folder = private.parent
        assert [path.stat().st_mode & 0o777 for path in (folder, folder / "in-use", private)] == [0o755, 0o644, 0o700]
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        store.trim(0)
        assert present(store, names) == [True]
    # As a killed run leaves it.
    folder.mkdir()
    (folder / "in-use").touch()
    store.trim(0)
    assert (present(store, names), folder.exists()) == ([False], True)
