"""Everything that one run shares between its variants."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.compile.builder import Builder
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.executor.local.executor import Executor, usable_cores, usable_memory
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend.git.revisions import Revisions
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.measure.measurer import Measurer
from pytest_halide_tune.runtime.inspector import Inspector
from pytest_halide_tune.runtime.runner import Runner
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.verifier import Verifier

_PLAIN_SECONDS = 300


@dataclass(frozen=True)
class RunContext:
    tree: SourceTree
    store: Store
    executor: Executor
    builder: Builder
    device: Device
    runner: Runner
    revisions: Revisions

    @property
    def verifier(self) -> Verifier:
        return Verifier(self.runner, self.device, self.store.cache)

    @property
    def inspector(self) -> Inspector:
        return Inspector(self.runner, self.store.cache)

    @property
    def measurer(self) -> Measurer:
        return Measurer(self.runner, self.device, self.store.cache)

    @property
    def device_kind(self) -> DeviceKind:
        return DeviceKind(self.device.backend.value, self.device.name, self.device.target)

    def builder_of(self, variant: Variant, tree: SourceTree | None = None, *, for_cpu: bool = False) -> VariantBuilder:
        target = self.device.cpu_target if for_cpu else self.device.target
        return VariantBuilder(self.builder, tree or self.tree, variant, target)

    def on(self, device: Device) -> "RunContext":
        return replace(self, device=device, runner=Runner(self.store, self.executor, device, self.runner.limits))

    def news(self) -> list[str]:
        """What has happened to the machines and their devices since this was last asked."""
        return [*self.executor.news(), *self.runner.pool.news()]

    def say(self, activity: str) -> None:
        self.executor.progress.say(activity)


@contextmanager
def plain_executor(store: Store, progress: Progress | None = None) -> Iterator[Executor]:
    """For work outside pytest, at the default settings."""
    with store.scratch() as scratch, closing(Executor(scratch, usable_cores(), progress or Progress())) as executor:
        yield executor


def plain_context(store: Store, executor: Executor, tree: SourceTree, device: Device) -> RunContext:
    limits = Limits(_PLAIN_SECONDS, usable_memory())
    builder, runner = Builder(store, executor, limits), Runner(store, executor, device, limits)
    return RunContext(tree, store, executor, builder, device, runner, Revisions(tree.root, executor.scratch))
