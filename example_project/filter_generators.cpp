// Two generators with manual schedules and no estimates.
#include "Halide.h"

using namespace Halide;

class BoxBlur : public Generator<BoxBlur> {
public:
    GeneratorParam<int> radius{"radius", 1};
    Input<Buffer<uint8_t, 2>> image{"image"};
    Output<Buffer<uint8_t, 2>> blurred{"blurred"};

    void generate() {
        const int side = 2 * radius + 1;
        Var x("x"), y("y"), strip("strip");
        Expr across = cast<uint16_t>(0), down = cast<uint16_t>(0);
        Func rows("rows");
        for (int i = 0; i < side; i++) across += image(x + i, y);
        rows(x, y) = across;
        for (int i = 0; i < side; i++) down += rows(x, y + i);
        blurred(x, y) = cast<uint8_t>(down / (side * side));

        blurred.split(y, strip, y, 32).parallel(strip).vectorize(x, 16);
        rows.store_at(blurred, strip).compute_at(blurred, y).vectorize(x, 16);
    }
};

// The curve comes from an extern stage, in curve.cpp.
class ToneMap : public Generator<ToneMap> {
public:
    Input<Buffer<uint8_t, 2>> image{"image"};
    Input<float> gamma{"gamma", 2.2f, 0.1f, 10.0f};
    Output<Buffer<uint8_t, 2>> toned{"toned"};

    void generate() {
        Var x("x"), y("y");
        Func curve("curve");
        curve.define_extern("gamma_curve", {Expr(gamma)}, UInt(8), 1);
        toned(x, y) = curve(image(x, y));

        curve.compute_root();
        toned.parallel(y, 16).vectorize(x, 16);
    }
};

HALIDE_REGISTER_GENERATOR(BoxBlur, box_blur)
HALIDE_REGISTER_GENERATOR(ToneMap, tone_map)
