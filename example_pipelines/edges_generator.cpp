// Sobel derivatives as an array of outputs, and the strength of the edges that they show.
#include "Halide.h"

using namespace Halide;

namespace {

Var x("x"), y("y");

// The derivative along x, then the one along y.
std::array<Expr, 2> sobel(const Func &image) {
    auto column = [&](int dx) { return image(x + dx, y - 1) + 2 * image(x + dx, y) + image(x + dx, y + 1); };
    auto row = [&](int dy) { return image(x - 1, y + dy) + 2 * image(x, y + dy) + image(x + 1, y + dy); };
    return {column(1) - column(-1), row(1) - row(-1)};
}

const Region estimates{{0, 2400}, {0, 1600}};

// A 3x3 stencil is bound by memory, so nothing is gained by staging it.
void schedule_stencil(Func stencil, const Target &target) {
    const TailStrategy guard = TailStrategy::GuardWithIf;
    if (target.has_gpu_feature()) {
        Var thread_x("thread_x"), thread_y("thread_y");
        stencil.gpu_tile(x, y, thread_x, thread_y, 32, 8, guard);
    } else {
        stencil.parallel(y, 32, guard).vectorize(x, 2 * target.natural_vector_size<float>(), guard);
    }
}

}  // namespace

class Derivatives : public Generator<Derivatives> {
public:
    Input<Buffer<float, 2>> image{"image"};
    Output<Buffer<float, 2>[2]> derivative{"derivative"};

    void generate() {
        const std::array<Expr, 2> values = sobel(BoundaryConditions::repeat_edge(image));
        image.set_estimates(estimates);
        for (size_t axis = 0; axis < values.size(); axis++) {
            derivative[axis](x, y) = values[axis];
            derivative[axis].set_estimates(estimates);
            if (!using_autoscheduler()) schedule_stencil(derivative[axis], get_target());
        }
    }
};

class EdgeStrength : public Generator<EdgeStrength> {
public:
    Input<Buffer<float, 2>> image{"image"};
    Output<Buffer<float, 2>> strength{"strength"};

    void generate() {
        const auto [along_x, along_y] = sobel(BoundaryConditions::repeat_edge(image));
        strength(x, y) = sqrt(along_x * along_x + along_y * along_y);
        image.set_estimates(estimates);
        strength.set_estimates(estimates);
        if (!using_autoscheduler()) schedule_stencil(strength, get_target());
    }
};

HALIDE_REGISTER_GENERATOR(Derivatives, derivatives)
HALIDE_REGISTER_GENERATOR(EdgeStrength, edge_strength)
