/* Every name that the release's export offers C. Never edit it to suit a later release. */
#include <math.h>
#include <stdio.h>

#include "halide_tuned.h"

static float image[129][257], out[128][256];

int main(void) {
    halide_dimension_t from[] = {{0, 257, 1}, {0, 129, 257}}, to[] = {{0, 256, 1}, {0, 128, 256}};
    halide_buffer_t b = {.host = (uint8_t *)out, .type = {halide_type_float, 32, 1}, .dimensions = 2, .dim = to}, a = b;
    a.host = (uint8_t *)image, a.dim = from;
    for (int i = 0; i < 129 * 257; i++) image[i / 257][i % 257] = i % 17;

    bool (*exists)(double, int64_t, bool, const char *, const int64_t *, size_t) = tuned_smooth_exists;
    int (*call)(double, int64_t, bool, const char *, const int64_t *, size_t, halide_buffer_t *, int32_t,
                halide_buffer_t *) = tuned_smooth;
    const int64_t taps[] = {1, 1};
    if (!exists(0.5f, 2, true, "odd", taps, 2) || exists(0.5, 2, true, "odd", taps, 1)) return 1;
    if (call(7, 0, false, "plain", taps, 2, &a, 5, &b) != TUNED_NO_SUCH_VARIANT) return 2;
    if (call(0.5, 2, true, "odd", taps, 2, &a, 5, &b) || halide_copy_to_host(0, &b)) return 3;
    for (int y = 0; y < 128; y++)
        for (int x = 0; x < 256; x++) {
            float box = image[y][x] + image[y][x + 1] + image[y + 1][x] + image[y + 1][x + 1];
            if (fabs(out[y][x] - (-0.5 * box + 7)) > 1e-3) return 4;
        }
    puts("right");
}
