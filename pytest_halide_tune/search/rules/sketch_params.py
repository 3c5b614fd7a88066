"""The few choices that rules leave to measurement."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SketchParams:
    # A task is a strip that windows slide down, and not a tile that is computed stage by stage.
    slides: bool = True
    # The most columns and rows of a task. A window warms up once in each, so strips are tall.
    tile: tuple[int, int] = (2048, 256)
    # How many vectors a loop does at a time, and how many rows.
    vectors: int = 2
    rows: int = 1
    # A Func is stored only if it would take this many times the work inline.
    least_saving: float = 1.15
    # What is stored at all is stored whole.
    is_unfused: bool = False
    # Halide refuses to reorder a reduction that it can't prove associative, so one set of parameters never asks.
    reassociates: bool = True


# Likeliest first.
SKETCH_PARAMS = (
    SketchParams(),
    SketchParams(slides=False, tile=(128, 32), vectors=1),
    SketchParams(vectors=1, rows=2),
    SketchParams(slides=False, tile=(2048, 16), rows=2),
    SketchParams(vectors=4, least_saving=2.2),
    SketchParams(is_unfused=True, reassociates=False),
)
