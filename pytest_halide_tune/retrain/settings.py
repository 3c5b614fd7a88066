"""What the user asks of retraining."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class TrainingSettings:
    batches: int = 2
    # In each batch, for each variant.
    probes: int = 32
    beam: bool = True
    after_each_batch: bool = True
    epochs: int = 200
    rates: tuple[float, ...] = (0.001, 0.01)
    repeats: int = 2
    # The folder of Halide's retraining programs. None is the wheel's.
    programs: Path | None = None
    imports: tuple[Path, ...] = ()
