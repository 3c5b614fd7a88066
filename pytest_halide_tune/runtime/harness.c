/* Calls pipelines. It is in C so that a timed call costs nanoseconds more than it does in the user's program. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>

#include "heap.h"
#include "hold.h"

enum { HOST_DIRTY = 1 };
/* A pipeline that waits for the device within a call can't be queued whole. This many failures in a row show that. */
enum { HOLDS = 3 };

/* halide_buffer_t. */
struct buffer {
    uint64_t device;
    const void *device_interface;
    uint8_t *host;
    uint64_t flags;
    uint32_t type;
    int32_t dimensions;
    struct dimension {
        int32_t min, extent, stride, flags;
    } *dim;
    void *padding;
};

typedef int (*buffer_operation)(void *user_context, struct buffer *, const void *device_interface);

/* Mirrored by CudaEvents in cuda_events.py: four calls of the CUDA driver, and their arguments. */
struct events {
    int (*record)(void *event, void *stream);
    int (*elapsed)(float *milliseconds, void *start, void *stop);
    int (*fill)(uint64_t memory, unsigned char value, size_t bytes, void *stream);
    host_launcher launch_on_host; /* null before CUDA 10 */
    void *start, *stop;
    uint64_t flushed;
    size_t flushed_bytes; /* 0 leaves the cache warm */
};

/* The CUDA context of the first runtime that a process loads. Any other runtime asks `acquire_context` for it. */
void *shared_context;
int acquire_context(void *user_context, void **context, _Bool create) { return *context = shared_context, 0; }

/* Mirrored by _Plan in call.py. Both lists of buffers end with a null. */
struct plan {
    int (*pipeline)(void **arguments);
    void **arguments;
    struct buffer **inputs;
    struct buffer **outputs;
    buffer_operation device_sync;                  /* null on the CPU */
    buffer_operation copy_to_device, copy_to_host; /* null unless transfers are timed */
    const struct events *events;                   /* null to use the wall clock alone */
    void (*empty_memoization_cache)(void);         /* null unless it has a memoized Func */
    int is_warm, failed_holds;
};

/* Mirrored by _Times in call.py. Each is a sum over the calls. */
struct times {
    double seconds, wall, device, launch;
};

/* In elements, from the first to the last. */
static int64_t span_of(const struct buffer *buffer) {
    int64_t span = 1;
    for (int i = 0; i < buffer->dimensions; i++) span += (int64_t)(buffer->dim[i].extent - 1) * buffer->dim[i].stride;
    return span;
}

static int has_gaps(const struct buffer *buffer) {
    int64_t elements = 1;
    for (int i = 0; i < buffer->dimensions; i++) elements *= buffer->dim[i].extent;
    return elements < span_of(buffer);
}

/* Halide makes one call of the driver for each contiguous run, which may be each pixel. This copies the gaps too. */
int copy_span(buffer_operation copy, struct buffer *buffer, const void *device_interface) {
    struct dimension all = {.extent = span_of(buffer), .stride = 1};
    struct buffer flat = *buffer;
    flat.dimensions = 1, flat.dim = &all;
    const int status = copy(0, &flat, device_interface);
    buffer->device = flat.device, buffer->device_interface = flat.device_interface, buffer->flags = flat.flags;
    return status;
}

static int queue_call(const struct plan *plan) {
    int status = 0;
    /* Candidates share buffers. An output that the last one left dirty on the host would be uploaded first. */
    for (struct buffer **output = plan->outputs; *output; output++) (*output)->flags = 0;
    for (struct buffer **input = plan->inputs; plan->copy_to_device && *input && !status; input++) {
        /* The pipeline uploads the others itself, if it needs them on the device. */
        (*input)->flags = HOST_DIRTY;
        if (has_gaps(*input)) status = copy_span(plan->copy_to_device, *input, (*input)->device_interface);
    }
    if (!status) status = plan->pipeline(plan->arguments);
    for (struct buffer **output = plan->outputs; plan->copy_to_host && *output && !status; output++)
        status = copy_span(plan->copy_to_host, *output, 0);
    return status;
}

/* After every call, not every batch, so that the size of a batch can't change the time of a call.
   It waits for the whole queue, whichever buffer it is given. */
static int wait_for_device(const struct plan *plan) { return plan->device_sync ? plan->device_sync(0, plan->outputs[0], 0) : 0; }

/* Neither the flush nor the reading of the events is in any sum, and their recording is no part of the launch. */
static int call_between_events(struct plan *plan, struct times *times, int holds) {
    const struct events *events = plan->events;
    float milliseconds = 0;
    int status = events->flushed_bytes ? events->fill(events->flushed, 0, events->flushed_bytes, 0) : 0;
    if (events->flushed_bytes && !status) status = wait_for_device(plan);
    if (holds && !status) status = hold(events->launch_on_host, 0);
    const double start = now();
    if (!status) status = events->record(events->start, 0);
    const double launching = now();
    if (!status) status = queue_call(plan);
    const double launch = now() - launching;
    if (!status) status = events->record(events->stop, 0);
    const int gave_way = holds && !release();
    if (!status) status = wait_for_device(plan);
    double wall = now() - start;
    if (!status) status = events->elapsed(&milliseconds, events->start, events->stop);
    if (gave_way && !status) return plan->failed_holds++, call_between_events(plan, times, 0);

    double device = 1e-3 * milliseconds;
    times->wall += wall;
    /* Calls that follow one another go at the pace of the slower side. */
    times->seconds += holds && launch > device ? launch : device;
    if (holds) times->device += device, times->launch += launch;
    return status;
}

/* A status above 0 is the CUDA driver's, and one below is Halide's. */
int time_calls(struct plan *plan, int calls, struct times *times) {
    const int failed_before = plan->failed_holds, can_hold = plan->is_warm && plan->events && plan->events->launch_on_host && !plan->copy_to_host;
    int status = 0;
    double start = now();
    for (int i = 0; i < calls && !status; i++) {
        if (plan->empty_memoization_cache) { /* A hit would hide the memoized work. This is off the clock. */
            const double before = now();
            plan->empty_memoization_cache();
            start += now() - before;
        }
        if (plan->events) status = call_between_events(plan, times, can_hold && plan->failed_holds < HOLDS);
        else if (!(status = queue_call(plan))) status = wait_for_device(plan);
    }
    plan->is_warm = 1;
    if (!plan->events) times->seconds = times->wall = now() - start;
    if (plan->failed_holds > failed_before) times->device = times->launch = 0;
    else if (failed_before < HOLDS) plan->failed_holds = 0;
    return status;
}

static sigjmp_buf before_query;

static void abandon_query(int signal) { siglongjmp(before_query, signal); }

/* A bounds query has no memory behind its buffers. A pipeline whose bounds depend on an input's values reads them
   anyway, before it has taken any lock. Returns 0 in that case, and 1 when *status holds the pipeline's answer. */
int try_query(int (*pipeline)(void **), void **arguments, int *status) {
    struct sigaction guard = {.sa_handler = abandon_query}, previous;
    volatile int answered = 0;
    sigaction(SIGSEGV, &guard, &previous);
    if (!sigsetjmp(before_query, 1)) {
        *status = pipeline(arguments);
        answered = 1;
    }
    sigaction(SIGSEGV, &previous, 0);
    return answered;
}
