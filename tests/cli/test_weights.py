import shutil

import pytest

from pytest_halide_tune.cli import main
from pytest_halide_tune.retrain.ledger import Ledgers
from pytest_halide_tune.store.store import Store


@pytest.fixture
def store(repository, tmp_path):
    return Store(shutil.copytree(repository / "tests" / "store" / "version_2", tmp_path / "store"))


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["nosuch", "--restore=builtin"], "matches 'nosuch'. There are:\n  Adams2019 on AMD"),
        (["nosuch"], "matches 'nosuch'"),
        (["--restore="], "--restore needs a name"),
        (["--restore=nosuch"], "No weights called nosuch"),
    ],
)
def test_a_mistake_is_an_error_and_changes_nothing(store, capsys, arguments, phrase):
    before = Ledgers(store).read_all()
    assert main(["weights", *arguments, f"--store={store.folder}"]) == 2
    assert phrase in capsys.readouterr().err
    assert Ledgers(store).read_all() == before and before[0].current


def test_the_built_in_weights_come_back(store):
    assert main(["weights", "epyc", "--restore=Builtin", f"--store={store.folder}"]) == 0
    assert Ledgers(store).read_all()[0].current == ""
