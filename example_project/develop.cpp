// Stands for the application that ships the libraries.
#include "HalideBuffer.h"
#include "blur_narrow.h"
#include "blur_wide.h"
#include "tone_map.h"

int main() {
    Halide::Runtime::Buffer<uint8_t> raw(648, 488), narrow(646, 486), wide(640, 480), toned(640, 480);
    raw.fill(100);
    return blur_narrow(raw, narrow) || blur_wide(narrow, wide) || tone_map(wide, 2.2f, toned);
}
