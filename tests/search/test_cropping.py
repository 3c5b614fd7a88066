from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature, Span, shape_of
from pytest_halide_tune.search.engine.cropping import parts_of


def parts(wanted, *shapes):
    outputs = (
        Argument(f"out{index}", ArgumentKind.OUTPUT, "uint8", len(shape), tuple(Span(3, extent) for extent in shape))
        for index, shape in enumerate(shapes)
    )
    return [
        (shape_of(part.arguments[0].region), share) for part, share in parts_of(Signature(tuple(outputs)), wanted, 2)
    ]


def test_rows_keep_their_length_if_they_can_and_channels_stay():
    assert parts(0.25, (2048, 2048, 3)) == [((3, 512, 2048), 0.25), ((3, 2048, 512), 0.25)]
    assert parts(0.001, (2048, 2048, 3))[0] == ((3, 256, 2048), 1 / 8)


def test_what_is_quick_small_or_of_several_shapes_is_left_whole():
    assert parts(0.9, (2048, 2048)) == parts(0.01, (300, 300)) == parts(0.01, (2048, 2048), (1024, 1024)) == []
