/* Calls pipelines. It is in C so that a timed call costs nanoseconds more than it does in the user's program. */
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { HOST_DIRTY = 1 };
/* A pipeline that waits for the device within a call can't be queued whole. This many failures in a row show that. */
enum { HOLDS = 3 };

/* The start of halide_buffer_t. */
struct buffer {
    uint64_t device;
    const void *device_interface;
    uint8_t *host;
    uint64_t flags;
};

typedef int (*buffer_operation)(void *user_context, struct buffer *);

/* Mirrored by _Events in cupy_stream.py: four calls of the CUDA driver, and their arguments. */
struct events {
    int (*record)(void *event, void *stream);
    int (*elapsed)(float *milliseconds, void *start, void *stop);
    int (*fill)(uint64_t memory, unsigned char value, size_t bytes, void *stream);
    int (*launch_on_host)(void *stream, void (*function)(void *), void *argument); /* null before CUDA 10 */
    void *start, *stop;
    uint64_t flushed;
    size_t flushed_bytes; /* 0 leaves the cache warm */
};

/* Halide's runtime asks these for a CUDA context and a stream, once they are set as its handlers. */
static void *lent_context, *lent_stream;
void lend(void *context, void *stream) { lent_context = context, lent_stream = stream; }
int acquire_context(void *user_context, void **context, _Bool create) { return *context = lent_context, 0; }
int release_context(void *user_context) { return 0; }
int get_stream(void *user_context, void *context, void **stream) { return *stream = lent_stream, 0; }

/* Mirrored by _Plan in call.py. Both lists of buffers end with a null. */
struct plan {
    int (*pipeline)(void **arguments);
    void **arguments;
    struct buffer **inputs;
    struct buffer **outputs;
    buffer_operation device_sync;  /* null on the CPU */
    buffer_operation copy_to_host; /* null unless transfers are timed */
    const struct events *events;   /* null to use the wall clock alone */
    int is_warm, failed_holds;
};

/* Mirrored by _Times in call.py. Each is a sum over the calls. */
struct times {
    double seconds, wall, device, launch;
};

static int queue_call(const struct plan *plan) {
    /* Candidates share buffers. An output that the last one left dirty on the host would be uploaded first. */
    for (struct buffer **output = plan->outputs; *output; output++) (*output)->flags = 0;
    if (plan->copy_to_host)
        for (struct buffer **input = plan->inputs; *input; input++) (*input)->flags = HOST_DIRTY;

    const struct events *events = plan->events;
    int status = events ? events->record(events->start, lent_stream) : 0;
    if (!status) status = plan->pipeline(plan->arguments);
    if (plan->copy_to_host)
        for (struct buffer **output = plan->outputs; *output && !status; output++)
            status = plan->copy_to_host(0, *output);
    if (events && !status) status = events->record(events->stop, lent_stream);
    return status;
}

/* After every call, not every batch, so that the size of a batch can't change the time of a call.
   It waits for the whole queue, whichever buffer it is given. */
static int wait_for_device(const struct plan *plan) { return plan->device_sync ? plan->device_sync(0, plan->outputs[0]) : 0; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* On an idle stream the first event happens at once, and the kernel only when its launch arrives. So the stream is held
   until the whole call is queued. It is let go after a while in any case, since the call itself may be waiting for it. */
enum { HELD, RELEASED, GAVE_WAY };
static const double LONGEST_HOLD_SECONDS = 0.02;
static atomic_int hold;

static void hold_stream(void *unused) {
    int held = HELD;
    for (double start = now(); hold == HELD && now() - start < LONGEST_HOLD_SECONDS;) sched_yield();
    atomic_compare_exchange_strong(&hold, &held, GAVE_WAY);
}

/* Neither the flush nor the reading of the events is in any sum. */
static int call_between_events(struct plan *plan, struct times *times, int holds) {
    const struct events *events = plan->events;
    float milliseconds = 0;
    int status = events->flushed_bytes ? events->fill(events->flushed, 0, events->flushed_bytes, lent_stream) : 0;
    if (events->flushed_bytes && !status) status = wait_for_device(plan);
    hold = HELD;
    if (holds && !status) status = events->launch_on_host(lent_stream, hold_stream, 0);
    double start = now();
    if (!status) status = queue_call(plan);
    double launch = now() - start;
    int gave_way = atomic_exchange(&hold, RELEASED) == GAVE_WAY;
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
