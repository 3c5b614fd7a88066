#include "Halide.h"

using namespace Halide;

struct Rows : Generator<Rows> {
    Input<Buffer<uint8_t, 2>> image{"image"};
    Output<Buffer<uint16_t, 2>> out{"out"};

    void generate() {
        Var x("x"), y("y");
        RDom r(0, 3);
        Func wide("wide"), across;
        wide(x, y) = cast<uint16_t>(image(x, y));
        across(x, y) = sum(wide(x + r, y));
        out(x, y) = across(x, y) + across(x, y + 1);
        image.set_estimates({{0, 258}, {0, 129}});
        out.set_estimates({{0, 256}, {0, 128}});
    }
};

HALIDE_REGISTER_GENERATOR(Rows, rows)
