from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.plugin.collection.generator_files import GeneratorFile
from pytest_halide_tune.plugin.session.lookahead import Lookahead


class Item:
    name = "blur"
    parent = Mock(spec=GeneratorFile)


def test_a_file_that_cannot_be_loaded_fails_no_other_item_and_stops_no_search():
    first, broken, last = items = [Item() for _ in range(3)]

    def tuner_of(item):
        if item is broken:
            raise TuneError("b_generator.py can't be loaded")
        return SimpleNamespace(generator=item, search_ahead=lambda: ["searched ahead"])

    lookahead = Lookahead(items, tuner_of, MagicMock(), MagicMock(), at_once=3)
    with lookahead.pool:
        assert lookahead.reach(first) == ()
        assert lookahead.reach(last) == ["searched ahead"]
