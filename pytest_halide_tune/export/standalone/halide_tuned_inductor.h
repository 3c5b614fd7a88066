// Calls an exported kernel as Inductor would call its own. halide_tuned_inductor.py puts this in front of the glue.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

// By its path, since several exports have one name, and Inductor has a Halide runtime of its own.
static void *halide_tuned_symbol(const char *name) {
    static void *library = dlopen(HALIDE_TUNED_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (void *found = library ? dlsym(library, name) : nullptr) return found;
    throw std::runtime_error(dlerror());
}
#define TUNED(name) ([] { static const auto found = (decltype(&name))halide_tuned_symbol(#name); return found; }())

#if HALIDE_TUNED_CUDA
static const halide_device_interface_t *halide_tuned_interface() { return TUNED(halide_cuda_device_interface)(); }
#define halide_cuda_device_interface halide_tuned_interface
#endif

namespace halide_tuned {

constexpr int MOST_DIMENSIONS = 32;

// On PyTorch's threads. Those spin for a while after each operator, and would keep Halide's own from the cores.
static int on_openmp(void *user_context, halide_task_t task, int min, int extent, uint8_t *closure) {
    int status = 0;
#pragma omp parallel for schedule(dynamic) reduction(min : status)
    for (int index = min; index < min + extent; index++) status = std::min(status, task(user_context, index, closure));
    return status;
}

static uintptr_t address(const halide_buffer_t &buffer) { return buffer.device ? buffer.device : (uintptr_t)buffer.host; }

static bool overlap(const halide_buffer_t &a, const halide_buffer_t &b) {
    auto start = [](const halide_buffer_t &buffer) { return address(buffer) + buffer.begin_offset() * buffer.type.bytes(); };
    return start(a) < start(b) + b.size_in_bytes() && start(b) < start(a) + a.size_in_bytes();
}

// A kernel reads past the bounds that Inductor declares, as for a slice or under a mask. The library must be told how far.
template <int count, class Kernel> int widen(halide_buffer_t (&buffers)[count], int inputs, Kernel kernel) {
    halide_buffer_t asked[count];
    halide_dimension_t dimensions[count][MOST_DIMENSIONS];
    for (int i = 0; i < count; i++) {
        if (buffers[i].dimensions > MOST_DIMENSIONS) return halide_error_code_bad_dimensions;
        asked[i] = halide_buffer_t{0, nullptr, nullptr, 0, buffers[i].type, buffers[i].dimensions, dimensions[i], nullptr};
        std::copy_n(buffers[i].dim, buffers[i].dimensions, dimensions[i]);
    }
    if (const int status = kernel(asked)) return status;
    for (int i = 0; i < inputs; i++) {
        for (int d = 0; d < buffers[i].dimensions; d++) {
            halide_dimension_t &own = buffers[i].dim[d], needed = dimensions[i][d];
            own.min = std::min(0, needed.min);
            own.extent = std::max(own.extent, needed.min + needed.extent) - own.min;
            const int64_t bytes = int64_t(own.min) * own.stride * buffers[i].type.bytes();
            if (buffers[i].device) buffers[i].device += bytes;
            else buffers[i].host += bytes;
        }
    }
    return 0;
}

// The buffers are the inputs and then the outputs.
template <int count, class Kernel>
int run(halide_buffer_t (&buffers)[count], int inputs, bool reads_outputs, void *stream, Kernel kernel) {
    halide_buffer_t given[count];
    bool is_in_place[count] = {};
    int status = widen(buffers, inputs, kernel);
    for (int i = inputs; i < count; i++)
        for (int j = 0; j < inputs; j++) is_in_place[i] |= overlap(buffers[i], buffers[j]);
    std::copy_n(buffers, count, given);
#if HALIDE_TUNED_CUDA
    TUNED(halide_tuned_begin_stream)(stream);
#else
    TUNED(halide_set_custom_do_par_for)(on_openmp);
#endif
    // A schedule may compute a point twice, so x.add_(y) must not see its own result.
    for (int i = 0; i < count; i++) {
        halide_buffer_t &buffer = buffers[i];
        // On CUDA this is for a stage on the host. Pages that nothing touches cost nothing.
        if (is_in_place[i] || HALIDE_TUNED_CUDA) buffer.host = (uint8_t *)std::malloc(buffer.size_in_bytes());
        if (!is_in_place[i] || status) continue;
        buffer.device = 0, buffer.device_interface = nullptr, buffer.flags = 0;
        if (HALIDE_TUNED_CUDA) status = TUNED(halide_device_malloc)(stream, &buffer, given[i].device_interface);
        if (reads_outputs && !status) status = TUNED(halide_buffer_copy)(stream, given + i, given[i].device_interface, &buffer);
    }
    status = status ? status : kernel(buffers);
    for (int i = 0; i < count; i++) {
        halide_buffer_t &buffer = buffers[i];
#if HALIDE_TUNED_CUDA
        if (i >= inputs && !status) status = TUNED(halide_tuned_copy_to_device)(stream, &buffer, given[i].device_interface);
#endif
        if (is_in_place[i] && !status) status = TUNED(halide_buffer_copy)(stream, &buffer, given[i].device_interface, given + i);
#if HALIDE_TUNED_CUDA
        if (is_in_place[i]) TUNED(halide_tuned_device_free)(stream, &buffer);
#endif
        if (is_in_place[i] || HALIDE_TUNED_CUDA) std::free(buffer.host);
    }
#if HALIDE_TUNED_CUDA
    TUNED(halide_tuned_end_stream)();
#endif
    return status;
}

}  // namespace halide_tuned
