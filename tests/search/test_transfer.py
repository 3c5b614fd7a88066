from dataclasses import replace

import pytest
from trees import CPU, GPU

from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.signature import Span
from pytest_halide_tune.schedule.tree import PARALLEL
from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.search.database.record import Measurement, SearchRecord, TransferRecord, Trial
from pytest_halide_tune.search.database.transfer import TransferRecords
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.rules.composing import compose
from pytest_halide_tune.search.rules.sketch_params import SKETCH_PARAMS
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.space.schedule_transfer import transferred
from pytest_halide_tune.search.strategy.autoschedulers import allowances
from pytest_halide_tune.search.strategy.early_stopping import EarlyStopping
from pytest_halide_tune.search.strategy.initial_schedules import InitialSchedules
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import Verified

LONG, SHAPES = "benchmarks/pipelines/long_generator.py", "tests/search/shapes_generator.py"
RULES = Recipe("Li2018", by_rules=True)


@pytest.fixture
def subject_of(context, tmp_path_factory):
    def make(variant, **estimates):
        given = WorkloadSpec(
            estimates={name: tuple(Span(0, extent) for extent in size) for name, size in estimates.items()}
        )
        return CaseFactory.of(context, context.tree, variant, tmp_path_factory.mktemp("cases"), 0).prepared(given)

    return make


@pytest.mark.parametrize("machine", [CPU, GPU])
@pytest.mark.parametrize("name", ["total", "tally", "turned_product", "scan", "slopes"])
def test_a_schedule_grafted_on_its_own_pipeline_is_itself(subject_of, name, machine):
    blank = Editor(subject_of(Variant(SHAPES, name))).as_generated(RULES)
    old, base = compose(blank, machine, SKETCH_PARAMS[0]), compose(blank, machine, SKETCH_PARAMS[-1])
    adapted = transferred(old, base, blank, machine).tree
    assert {node.name: node.compute for node in adapted.nodes} == {node.name: node.compute for node in old.nodes}
    assert [(adapted[node.name].nests, adapted[node.name].bounds) for node in old.nodes] == [
        (node.nests, node.bounds) for node in old.nodes
    ]


def test_a_winner_is_offered_to_a_longer_and_smaller_pipeline_and_is_right(subject_of, tmp_path):
    database, trial = Database(tmp_path / "searches"), Trial("", "vectors times 2", ("result",), 0.2)

    def leave(task, origin):
        database.save(task, "long", SearchRecord(), [Measurement(origin, "", 1.0, trials=(trial,))])
        database.save_transfer(task, TransferRecord(origin, winner, "A CPU", 1.0, False, True, 40))

    def records(task, *, sees_manual):
        return TransferRecords(database, "long", "A CPU", task, sees_manual=sees_manual)

    editor = Editor(subject_of(Variant(LONG, "long", {"funcs": 7})))
    winner = compose(editor.as_generated(RULES), editor.machine, replace(SKETCH_PARAMS[1], tile=(256, 96)))
    leave("first", RULES)

    later = subject_of(Variant(LONG, "long", {"funcs": 9}), image=(64, 1024), result=(64, 1024))
    transfer_records, editor = records("second", sees_manual=True), Editor(later)
    initial = InitialSchedules(editor, transfer_records, "Li2018", sees_manual=True)
    (start,) = initial.transferred_starts()
    nest = start.tree["result"].nests[0]
    sizes = {split.old: split.factor for split in nest.splits if split.old in ("x", "y") and split.factor}
    assert sizes == {"x": 256, "y": 8} and nest.of_kind(PARALLEL)
    assert isinstance(later.attempt(editor.recipe(start.origin, start.tree)), Verified)
    assert initial.trials == [trial] and not transfer_records.doubt_autoschedulers
    # It is far smaller, so its search must find its own way. At the same size, only the new Funcs are unknown.
    edits, share = transfer_records.experience(
        Editor(subject_of(Variant(LONG, "long", {"funcs": 9}))).as_generated(RULES)
    )
    assert initial.experience == (0, 0) and edits == 40 and 0.5 < share < 1

    # From scratch, neither a schedule that began as manual nor a search that saw one is learnt from.
    leave("first", Recipe("manual"))
    blind = InitialSchedules(editor, records("second", sees_manual=False), "Li2018", sees_manual=False)
    assert blind.transferred_starts() == [] and blind.trials == []
    leave("second", RULES)
    assert records("third", sees_manual=True).doubt_autoschedulers


def edits_until_it_ends(gains_at=(), stake=1.0, experience=(0, 0)):
    early_stopping = EarlyStopping(4, stake, experience)
    scores = ((tried, -0.05 * sum(tried >= edit for edit in gains_at) - 1e-5 * tried) for tried in range(10_000))
    return next(tried for tried, score in scores if not early_stopping.should_continue(tried, score))


def test_a_search_ends_once_it_has_stopped_gaining_and_sooner_where_little_is_at_stake():
    assert edits_until_it_ends() == 150
    assert edits_until_it_ends(gains_at=[100, 240]) == 480
    assert [edits_until_it_ends(experience=known) for known in ((20, 1), (500, 1), (500, 0.8))] == [130, 4, 30]
    assert edits_until_it_ends(stake=0.25) == 75
    assert edits_until_it_ends(stake=1e-6) == 38


def test_autoschedulers_that_lost_elsewhere_get_less_unless_their_probes_were_asked_for():
    def shares(in_doubt, **fields):
        return allowances(SearchSettings(budget=100, **{"edits": 16} | fields), 0, goes_on=False, in_doubt=in_doubt)

    assert (shares(False), shares(True)) == ((50, 50), (20, 0))
    assert shares(True, tries_all_probes=True) == (50, 50) and shares(True, edits=0) == (100, 100)
