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

/* Mirrored by _Plan in call.py. Both lists of buffers end with a null. */
struct plan {
    int (*pipeline)(void **arguments);
    void **arguments;
    struct buffer **inputs;
    struct buffer **outputs;
    buffer_operation device_sync;  /* null on the CPU */
    buffer_operation copy_to_host; /* null unless transfers are timed */
};

static int call_once(const struct plan *plan) {
    /* Candidates share buffers. An output that the last one left dirty on the host would be uploaded first. */
    for (struct buffer **output = plan->outputs; *output; output++) (*output)->flags = 0;
    if (plan->copy_to_host)
        for (struct buffer **input = plan->inputs; *input; input++) (*input)->flags = HOST_DIRTY;

    int status = plan->pipeline(plan->arguments);
    if (plan->copy_to_host)
        for (struct buffer **output = plan->outputs; *output && !status; output++)
            status = plan->copy_to_host(0, *output);
    /* After every call, not every batch, so that the size of a batch can't change the time of a call.
       It waits for the whole queue, whichever buffer it is given. */
    if (plan->device_sync && !status) status = plan->device_sync(0, plan->outputs[0]);
    return status;
}

int time_calls(const struct plan *plan, int calls, double *seconds_per_call) {
    struct timespec start, end;
    int status = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < calls && !status; i++) status = call_once(plan);
    clock_gettime(CLOCK_MONOTONIC, &end);
    *seconds_per_call = ((double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec)) / calls;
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
