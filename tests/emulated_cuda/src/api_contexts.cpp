// The driver API: starting up, errors and contexts.
#include <pthread.h>

#include <algorithm>
#include <mutex>

#include "api.h"

namespace {

// Nothing here is ever destroyed, since Halide's runtime calls the driver while the process exits.
std::recursive_mutex &lock = *new std::recursive_mutex;
Handles<Context> &contexts = *new Handles<Context>;
struct Primary {
    Context *context;
    int users;
};
std::map<int, Primary> &primaries = *new std::map<int, Primary>;
constexpr int DEEPEST_STACK = 64;
thread_local Context *stack[DEEPEST_STACK];
thread_local int depth;
bool is_initialized, is_a_fork;

int guarded(const std::function<void()> &body) try {
    require(!is_a_fork, NOT_INITIALIZED);
    std::lock_guard held(lock);
    return body(), SUCCESS;
} catch (const Error &error) {
    if (!error.reason.empty()) fprintf(stderr, "emulated-cuda: %s\n", error.reason.c_str());
    return error.status;
} catch (const std::bad_alloc &) {
    return OUT_OF_MEMORY;
}

Context *create(int ordinal) {
    card_at(ordinal);
    take_a_place_on(visible_cards()[ordinal]);
    note("context", visible_cards()[ordinal]);
    return contexts.add(std::make_shared<Context>(Context{ordinal}));
}

void push(Context *context) {
    require(contexts.contains(context), INVALID_CONTEXT), require(depth < DEEPEST_STACK);
    stack[depth++] = context;
}

void destroy(Context *context) {
    require(contexts.contains(context), INVALID_CONTEXT);
    guarded([&] { context->wait_for_all(); });
    if (depth && stack[depth - 1] == context) depth--;
    memory::release_all_of(context);
    contexts.erase(context);
}

// A launch that nothing waited for is counted all the same.
__attribute__((destructor)) void finish_queued_work() {
    if (settings().counters)
        for (auto &[handle, context] : contexts) guarded([&] { context->wait_for_all(); });
}

}  // namespace

int initialized(const std::function<void()> &body) {
    return guarded([&] { require(is_initialized, NOT_INITIALIZED), body(); });
}

int in_context(const std::function<void(Context &)> &body) {
    return initialized([&] {
        require(depth && contexts.contains(stack[depth - 1]), INVALID_CONTEXT);
        if (const int status = stack[depth - 1]->sticky_error) throw Error{status};
        body(*stack[depth - 1]);
    });
}

bool has_context_on(int card) {
    return std::ranges::any_of(contexts, [&](auto &entry) { return entry.second->card_index() == card; });
}

API cuInit(unsigned flags) {
    return guarded([&] {
        require(!flags), require(!visible_cards().empty(), NO_DEVICE);
        if (!std::exchange(is_initialized, true)) pthread_atfork(nullptr, nullptr, [] { is_a_fork = true; });
    });
}

API cuDriverGetVersion(int *version) { return *version = 12040, SUCCESS; }
API cuProfilerStop() { return SUCCESS; }

API cuGetErrorName(int status, const char **name) {
#define AS_CASE(word, value)                                                                                           \
    case value: return *name = value ? "CUDA_ERROR_" #word : "CUDA_" #word, SUCCESS;
    switch (status) { STATUSES(AS_CASE) }
    return *name = nullptr, INVALID_VALUE;
}
API cuGetErrorString(int status, const char **text) { return cuGetErrorName(status, text); }

API cuCtxCreate_v2(Context **context, unsigned, int device) {
    return initialized([&] { push(*context = create(device)); });
}
API cuCtxDestroy_v2(Context *context) {
    return initialized([&] { destroy(context); });
}
API cuCtxPushCurrent_v2(Context *context) {
    return initialized([&] { push(context); });
}
API cuCtxGetCurrent(Context **context) {
    return initialized([&] { *context = depth ? stack[depth - 1] : nullptr; });
}
API cuCtxGetDevice(int *device) {
    return in_context([&](Context &context) { *device = context.ordinal; });
}
API cuCtxGetApiVersion(Context *, unsigned *version) {
    return initialized([&] { *version = 3020; });
}

API cuCtxPopCurrent_v2(Context **context) {
    return initialized([&] {
        require(depth, INVALID_CONTEXT), depth--;
        if (context) *context = stack[depth];
    });
}

API cuCtxSetCurrent(Context *context) {
    return initialized([&] {
        require(!context || contexts.contains(context), INVALID_CONTEXT);
        if (depth) depth--;
        if (context) push(context);
    });
}

API cuDevicePrimaryCtxRetain(Context **context, int device) {
    return initialized([&] {
        if (!primaries.contains(device)) primaries[device] = {create(device), 0};
        primaries[device].users++, *context = primaries[device].context;
    });
}

API cuDevicePrimaryCtxRelease_v2(int device) {
    return initialized([&] {
        require(primaries.contains(device), INVALID_CONTEXT);
        if (!--primaries[device].users) destroy(primaries.extract(device).mapped().context);
    });
}

API cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    return initialized([&] { card_at(device), *flags = 0, *is_active = primaries.contains(device); });
}
