"""Everything that one run shares between its variants."""

from dataclasses import dataclass

from pytest_halide_tune.build.builder import Builder
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.generators.revisions import Revisions
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.jobs.executor import Executor
from pytest_halide_tune.run.runner import Runner
from pytest_halide_tune.store.baselines import DeviceKind
from pytest_halide_tune.store.store import Store


@dataclass(frozen=True)
class Rig:
    tree: SourceTree
    store: Store
    executor: Executor
    builder: Builder
    device: Device
    runner: Runner
    revisions: Revisions

    @property
    def device_kind(self) -> DeviceKind:
        return DeviceKind(self.device.backend.value, self.device.name, self.device.target)

    def say(self, activity: str) -> None:
        self.executor.progress.say(activity)
