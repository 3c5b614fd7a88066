"""What the cost model predicted at the last retraining, kept for the report."""

from dataclasses import dataclass

from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.documents import Format
from pytest_halide_tune.store.store import Store


@dataclass(frozen=True)
class Prediction:
    pipeline: str
    held_out: bool
    seconds: float
    # The cost model's, with the weights before and after.
    before: float
    after: float


@dataclass(frozen=True)
class Predictions:
    """From the last retraining, for the report."""

    device: DeviceKind
    date: str
    promoted: bool
    predictions: tuple[Prediction, ...]


PREDICTIONS = Format("list of predictions", 1, Predictions, "Delete it.")


def save_predictions(store: Store, predictions: Predictions) -> None:
    PREDICTIONS.write(store.samples_folder / predictions.device.slug / "predictions.json", predictions)


def load_predictions(store: Store) -> list[Predictions]:
    return [PREDICTIONS.read(path) for path in sorted(store.samples_folder.glob("*/predictions.json"))]
