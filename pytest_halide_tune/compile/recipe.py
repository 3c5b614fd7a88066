"""Recipes, and what Halide's autoschedulers accept."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.interface import SEED
from pytest_halide_tune.frontend.variant import Value, as_text


class Recipe(msgspec.Struct, frozen=True):
    """What makes a candidate again."""

    # "manual", or an autoscheduler as Halide spells it. The stored key is part of the formats.
    scheduler: str = msgspec.field(name="schedule")
    params: dict[str, str] = msgspec.field(default_factory=dict)
    # The name of retrained weights in the store. Empty for the built-in ones, or those at `weights_path`.
    weights: str = ""
    # Pointwise Funcs are inlined before the autoscheduler runs.
    inline: bool = False
    # A schedule that is replayed in place of the scheduler's own, as `directives.to_lines` writes it.
    edited: tuple[str, ...] = ()
    # Generator parameters that choose among manual schedules.
    knobs: dict[str, Value] = msgspec.field(default_factory=dict)
    # The edited schedule began with the search's own rules. The generator is still run as for the autoscheduler.
    by_rules: bool = False

    @property
    def origin(self) -> str:
        return "rules" if self.by_rules else self.scheduler

    @property
    def bare(self) -> "Recipe":
        """Its scheduler and knobs alone."""
        return Recipe(self.scheduler, knobs=self.knobs)

    @property
    def is_autoscheduled(self) -> bool:
        return not (self.is_manual or self.by_rules)

    @property
    def is_manual(self) -> bool:
        """Whether it starts from the pipeline as the generator makes it with no autoscheduler."""
        return self.scheduler == MANUAL.scheduler

    @property
    def is_probe(self) -> bool:
        return SEED in self.params

    @property
    def files(self) -> dict[str, str]:
        """The parameters that name a file."""
        return {name: value for name, value in self.params.items() if name.endswith("_path") and value}

    def __str__(self) -> str:
        if self.by_rules:
            return self.origin
        if self.edited or self.knobs:
            knobs = ", ".join(f"{name}={as_text(value)}" for name, value in self.knobs.items())
            return f"{self.scheduler}{f' with {knobs}' if knobs else ''}{' edited' * bool(self.edited)}"
        if self.is_probe:
            return f"{self.scheduler} probe {self.params[SEED]}"
        return f"{self.scheduler} beam {self.params['beam_size']}" if "beam_size" in self.params else self.scheduler


MANUAL = Recipe("manual")


@dataclass(frozen=True)
class Autoscheduler:
    name: str
    for_cpu: bool
    for_gpu: bool
    # Halide aborts on a name that it does not know, and on a value that it can't parse.
    parameters: dict[str, type]
    # What turns its search into a cheap random one. Empty for those that don't search.
    probe: dict[str, str] = field(default_factory=dict)

    def suits(self, *, gpu: bool) -> bool:
        return self.for_gpu if gpu else self.for_cpu

    def check(self, params: Mapping[str, object]) -> dict[str, str]:
        checked = {}
        for name, value in params.items():
            if name not in self.parameters:
                known = ", ".join(self.parameters)
                raise TuneError(f"{self.name} has no parameter {name!r}. Its parameters: {known}.")
            text, kind = as_text(value), self.parameters[name]
            if kind is int:
                text = {"true": "1", "false": "0"}.get(text.lower(), text)
            try:
                checked[name] = str(kind(text))
            except ValueError:
                wanted = "a whole number" if kind is int else "a number"
                raise TuneError(f"{self.name}.{name} takes {wanted}, not {value!r}.") from None
        return checked


def _whole(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), int)


_BEAM_SEARCH = _whole(f"parallelism beam_size random_dropout {SEED} disable_subtiling") | {"weights_path": str}
_PROBE = {"beam_size": "1", "random_dropout": "1"}

# The cheapest come first, so that a short search still has an answer.
AUTOSCHEDULERS = (
    Autoscheduler(
        "Mullapudi2016",
        for_cpu=True,
        for_gpu=True,
        parameters=_whole("parallelism last_level_cache_size experimental_gpu_schedule") | {"balance": float},
    ),
    Autoscheduler("Li2018", for_cpu=True, for_gpu=True, parameters=_whole("parallelism")),
    Autoscheduler(
        "Adams2019",
        for_cpu=True,
        for_gpu=False,
        parameters=_BEAM_SEARCH | _whole("disable_memoized_features disable_memoized_blocks memory_limit"),
        probe=_PROBE,
    ),
    Autoscheduler(
        "Anderson2021",
        for_cpu=False,
        for_gpu=True,
        parameters=_BEAM_SEARCH
        | _whole("randomize_tilings freeze_inline_compute_root num_passes")
        | _whole("shared_memory_limit_kb shared_memory_sm_limit_kb active_block_limit active_warp_limit")
        | {"search_space_options": str, "partial_schedule_path": str, "stack_factor": float},
        probe=_PROBE | {"randomize_tilings": "1"},
    ),
)


def with_cost_model(*, gpu: bool) -> Autoscheduler:
    """The one whose weights can be retrained for such a device."""
    return next(
        autoscheduler for autoscheduler in AUTOSCHEDULERS if autoscheduler.probe and autoscheduler.suits(gpu=gpu)
    )


def autoscheduler_named(name: str) -> Autoscheduler:
    for autoscheduler in AUTOSCHEDULERS:
        if autoscheduler.name.lower() == name.strip().lower():
            return autoscheduler
    known = ", ".join(autoscheduler.name for autoscheduler in AUTOSCHEDULERS)
    raise TuneError(f"There is no autoscheduler {name!r}. Halide's are {known}.")


def sort_params(params: Mapping[str, object]) -> dict[str, dict[str, str]]:
    """Group `Adams2019.beam_size` under its autoscheduler, and a bare `beam_size` under each that has it."""
    grouped: dict[str, dict[str, str]] = {}
    for key in sorted(params, key=lambda key: "." in key):
        owner, _, name = key.rpartition(".")
        if owner and owner != "autoscheduler":
            takers = [autoscheduler_named(owner)]
        else:
            takers = [autoscheduler for autoscheduler in AUTOSCHEDULERS if name in autoscheduler.parameters]
        if not takers:
            known = ", ".join(sorted({name for autoscheduler in AUTOSCHEDULERS for name in autoscheduler.parameters}))
            raise TuneError(f"No autoscheduler has a parameter {name!r}. They have: {known}.")
        for taker in takers:
            grouped.setdefault(taker.name, {}).update(taker.check({name: params[key]}))
    return grouped
