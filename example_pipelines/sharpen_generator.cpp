// Unsharp masking of an 8-bit image, in integer arithmetic so that every schedule gives the same bytes.
#include "Halide.h"

using namespace Halide;

class Sharpen : public Generator<Sharpen> {
public:
    // How much of the detail is added back, in sixteenths.
    GeneratorParam<int> amount{"amount", 16, 0, 64};

    Input<Buffer<uint8_t, 2>> image{"image"};
    Output<Buffer<uint8_t, 2>> sharpened{"sharpened"};

    void generate() {
        Func clamped = BoundaryConditions::repeat_edge(image);
        auto binomial = [](const Expr &a, const Expr &b, const Expr &c, const Expr &d, const Expr &e) {
            return (a + e) + 4 * (b + d) + 6 * c;
        };
        auto wide = [&](int dy) { return cast<uint16_t>(clamped(x, y + dy)); };
        vertical(x, y) = binomial(wide(-2), wide(-1), wide(0), wide(1), wide(2));
        Expr sum = binomial(vertical(x - 2, y), vertical(x - 1, y), vertical(x, y), vertical(x + 1, y), vertical(x + 2, y));
        Expr original = cast<int16_t>(image(x, y));
        Expr detail = original - cast<int16_t>((sum + 128) >> 8);
        sharpened(x, y) = saturating_cast<uint8_t>(original + ((detail * (int)amount + 8) >> 4));

        image.set_estimates({{0, 4000}, {0, 3000}});
        sharpened.set_estimates({{0, 4000}, {0, 3000}});
    }

    void schedule() {
        if (using_autoscheduler()) return;
        const TailStrategy guard = TailStrategy::GuardWithIf;
        Var outer_x("outer_x"), outer_y("outer_y"), inner_x("inner_x"), inner_y("inner_y");
        if (get_target().has_gpu_feature()) {
            // 28 outputs need 32 columns of the vertical pass: one warp to a row.
            sharpened.gpu_tile(x, y, outer_x, outer_y, inner_x, inner_y, 28, 8, guard);
            vertical.compute_at(sharpened, outer_x).gpu_threads(x, y);
        } else {
            const int lanes = natural_vector_size<uint8_t>();
            sharpened.split(y, outer_y, inner_y, 32, guard).parallel(outer_y).vectorize(x, lanes, guard);
            vertical.compute_at(sharpened, inner_y).hoist_storage(sharpened, outer_y).vectorize(x, lanes);
        }
    }

private:
    Var x{"x"}, y{"y"};
    Func vertical{"vertical"};
};

HALIDE_REGISTER_GENERATOR(Sharpen, sharpen)
HALIDE_REGISTER_GENERATOR_ALIAS(sharpen_strong, sharpen, {{"amount", "40"}})
