import pytest

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.export.export_input import from_baseline
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.baselines import Acceptance, Baseline, Conditions, Identity, Record
from pytest_halide_tune.workload.workload import describe_shape

VARIANT = Variant("tests/awkward_generators/closest_sample_generator.py", "closest_sample")


@pytest.mark.parametrize(("autoscheduler", "is_shipped"), [("Li2018", False), ("Mullapudi2016", True)])
def test_a_schedule_from_before_version_5_ships_only_if_it_keeps_an_argmins_order(context, autoscheduler, is_shipped):
    def record(recipe):
        candidate = context.builder_of(VARIANT).build(recipe).candidate
        conditions = Conditions(describe_shape(context.inspector.signature(candidate.code)), 2, False)
        return Record(candidate, "21.0.0", conditions, ((1.0,),), (Acceptance("2026-01-01", None, "", 1.0, None),))

    records = {"manual": record(MANUAL), "tuned": record(Recipe(autoscheduler))}
    configuration = context.builder.pipelines.generator(context.tree, VARIANT).configuration({})
    shipped = from_baseline(context, Baseline(Identity(VARIANT, context.device_kind), records, False, configuration))
    assert shipped.manual and bool(shipped.tuned) is is_shipped
    assert any("order of a reduction" in note for note in shipped.notes) is not is_shipped
