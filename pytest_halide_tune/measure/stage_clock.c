/* Times each root Func of a pipeline that was built with trace_realizations(), from Halide's trace events. */
#include <stdint.h>
#include <time.h>

/* The start of halide_trace_event_t. */
struct event {
    const char *func;
    void *value, *coordinates, *tag;
    uint32_t type, code;
};
enum { END_PRODUCE = 5, BEGIN_PIPELINE = 8, MOST_STAGES = 1024 };

const char *stage_names[MOST_STAGES];
double stage_seconds[MOST_STAGES];
int stage_count;
/* When they are set, a stage ends once the device has finished its kernels. */
int (*device_sync)(void *user_context, void *buffer);
void *device_buffer;

static double last;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* A stage is charged for all since the one before it ended, so also for allocating its memory. */
int on_event(void *user_context, const struct event *event) {
    if (event->code == BEGIN_PIPELINE) last = now();
    if (event->code != END_PRODUCE) return 0;
    if (device_sync) device_sync(user_context, device_buffer);
    int stage = 0;
    while (stage < stage_count && stage_names[stage] != event->func) stage++;
    if (stage == MOST_STAGES) return 0;
    if (stage == stage_count) stage_names[stage_count++] = event->func, stage_seconds[stage] = 0;
    const double end = now();
    stage_seconds[stage] += end - last;
    last = end;
    return 0;
}
