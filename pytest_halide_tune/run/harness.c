/* Calls pipelines. It is in C so that a timed call costs nanoseconds more than it does in the user's program. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>

enum { HOST_DIRTY = 1 };

/* The start of halide_buffer_t. */
struct buffer {
    uint64_t device;
    const void *device_interface;
    uint8_t *host;
    uint64_t flags;
};

typedef int (*buffer_operation)(void *user_context, struct buffer *);

/* Mirrored by _Events in cupy_stream.py: three calls of the CUDA driver, and their arguments. */
struct events {
    int (*record)(void *event, void *stream);
    int (*elapsed)(float *milliseconds, void *start, void *stop);
    int (*fill)(uint64_t memory, unsigned char value, size_t bytes, void *stream);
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
};

static int call_once(const struct plan *plan) {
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
    /* After every call, not every batch, so that the size of a batch can't change the time of a call.
       It waits for the whole queue, whichever buffer it is given. */
    if (plan->device_sync && !status) status = plan->device_sync(0, plan->outputs[0]);
    return status;
}

static double seconds_since(const struct timespec *start) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start->tv_sec) + 1e-9 * (double)(end.tv_nsec - start->tv_nsec);
}

/* Adds to both sums. Neither the flush nor the reading of the events is in either. */
static int call_between_events(const struct plan *plan, double *by_events, double *by_wall) {
    const struct events *events = plan->events;
    struct timespec start;
    float milliseconds = 0;
    int status = events->flushed_bytes ? events->fill(events->flushed, 0, events->flushed_bytes, lent_stream) : 0;
    if (events->flushed_bytes && !status) status = plan->device_sync(0, plan->outputs[0]);
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (!status) status = call_once(plan);
    *by_wall += seconds_since(&start);
    if (!status) status = events->elapsed(&milliseconds, events->start, events->stop);
    *by_events += 1e-3 * milliseconds;
    return status;
}

/* Gives the seconds of all the calls: by events if there are any, and by the wall clock. A status above 0 is the CUDA
   driver's, and one below is Halide's. */
int time_calls(const struct plan *plan, int calls, double *seconds, double *by_wall) {
    struct timespec start;
    int status = 0;
    *seconds = *by_wall = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < calls && !status; i++)
        status = plan->events ? call_between_events(plan, seconds, by_wall) : call_once(plan);
    if (!plan->events) *seconds = *by_wall = seconds_since(&start);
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
