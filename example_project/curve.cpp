#include "HalideRuntime.h"

#include <cmath>

extern "C" int gamma_curve(float gamma, halide_buffer_t *curve) {
    for (int i = 0; !curve->is_bounds_query() && i < curve->dim[0].extent; i++) {
        curve->host[i] = std::lround(255 * std::pow((curve->dim[0].min + i) / 255.0f, 1 / gamma));
    }
    return 0;
}
