/* Takes the place of Halide's profiler for a pipeline that was built with frontend/reader/profiling.h.
   Root stages are timed exactly. Funcs within their loops are sampled from a timer's signal: Halide's own
   sampling thread must wait for a core, and so sees idle moments most. */
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/time.h>
#include <time.h>

/* Halide gives the first four numbers to what is not a Func. */
enum { OVERHEAD, WAITING, ALLOCATING, FREEING, MOST_FUNCS = 4096, MOST_THREADS = 1024, PERIOD_MICROSECONDS = 137 };

/* Mirrored by _Func and _Table in measure/stage_timer.py. */
struct func {
    const char *name;
    double seconds, thread_seconds;
    _Atomic int64_t allocations, held, peak;
    int64_t stack;
};
struct table {
    int count;
    struct func funcs[MOST_FUNCS];
};

/* Starts as halide_profiler_instance_state does, since the pipeline writes to it as one. */
static struct thread {
    _Alignas(128) char unused[88];
    volatile int func, is_active, allocated;
} threads[MOST_THREADS];
static atomic_int thread_count;

static struct table *volatile table;
static volatile int is_running, root_stage;
static double last;

struct thread *halide_profiler_thread_state(void) {
    static _Thread_local struct thread *own;
    return own ? own : (own = &threads[thread_count++ % MOST_THREADS]);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The time since the last sample is shared among the threads that are at work. */
static void sample(int signal) {
    const double period = 1e-6 * PERIOD_MICROSECONDS, start = last, seconds = (last = now()) - start;
    struct table *into = table;
    int funcs[MOST_THREADS], active = 0, is_in_the_kernel = 0;
    if (!into || !is_running) return;
    for (int i = 0; i < thread_count && i < MOST_THREADS; i++) {
        const int func = threads[i].func, is_memory = func == ALLOCATING || func == FREEING;
        if (threads[i].is_active) funcs[active++] = is_memory ? threads[i].allocated : func, is_in_the_kernel |= is_memory;
    }
    /* A system call holds the signal back. Otherwise a long gap is another process's time. */
    const double billed = is_in_the_kernel || seconds < 4 * period ? seconds : period;
    if (!active) into->funcs[WAITING].seconds += billed;
    for (int i = 0; i < active; i++) {
        into->funcs[funcs[i]].seconds += billed / active;
        into->funcs[funcs[i]].thread_seconds += billed;
    }
}

void start_sampling(void) {
    last = now();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, PERIOD_MICROSECONDS}, {0, PERIOD_MICROSECONDS}}, 0);
}

/* It is emptied first. Null stops it. */
void record_into(struct table *given) {
    for (; given && given->count; given->count--) given->funcs[given->count - 1] = (struct func){0};
    table = given;
}

/* Called only by a build that reports its root stages alone. */
int halide_profiler_enter_stage(int func) {
    const double start = last;
    last = now();
    if (table && root_stage >= 0) table->funcs[root_stage].seconds += last - start;
    return root_stage = func, 0;
}

int halide_profiler_instance_start(void *user_context, const char *pipeline, int count, const char **names, void *instance) {
    if (count > MOST_FUNCS) return -1;
    if (table && !table->count)
        for (; table->count < count; table->count++) table->funcs[table->count].name = names[table->count];
    return is_running = 1, root_stage = -1, 0;
}

int halide_profiler_instance_end(void *user_context, void *instance) {
    if (root_stage >= 0) halide_profiler_enter_stage(-1);
    return is_running = 0;
}

void halide_profiler_stack_peak_update(void *user_context, void *instance, const int64_t *bytes) {
    for (int i = 0; table && i < table->count; i++) table->funcs[i].stack = bytes[i];
}

void halide_profiler_memory_allocate(void *user_context, void *instance, int func, int64_t bytes) {
    halide_profiler_thread_state()->allocated = func;
    if (!table || !bytes) return;
    struct func *own = &table->funcs[func];
    own->allocations++;
    for (int64_t held = own->held += bytes, peak = own->peak; held > peak && !atomic_compare_exchange_weak(&own->peak, &peak, held);) continue;
}

void halide_profiler_memory_free(void *user_context, void *instance, int func, int64_t bytes) {
    halide_profiler_thread_state()->allocated = func;
    if (table) table->funcs[func].held -= bytes;
}
