/* Runs a pipeline's parallel loops so that a data race shows. Halide's own pool often lets one thread finish a short
   loop before another has woken. Here the threads start together, on different cores, and take tasks from the last. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

enum { MOST_THREADS = 256, SPINS_BEFORE_YIELDING = 200000 };

int thread_count = 1;

struct loop {
    void *user_context;
    int (*task)(void *, int, uint8_t *);
    uint8_t *closure;
    int min;
    cpu_set_t cores;
    atomic_int left, arrived, awaited, status;
};

static _Thread_local int is_in_a_loop;

static void take_tasks(struct loop *loop) {
    for (int index; (index = --loop->left) >= 0;) {
        int status = loop->task(loop->user_context, loop->min + index, loop->closure);
        if (status) loop->status = status;
    }
}

static void keep_to_one_core(const cpu_set_t *cores, int number) {
    cpu_set_t own;
    int core = -1;
    for (int skipped = 0; skipped <= number % CPU_COUNT(cores);) skipped += (core++, !!CPU_ISSET(core, cores));
    CPU_ZERO(&own);
    CPU_SET(core, &own);
    sched_setaffinity(0, sizeof own, &own);
}

static void *work(void *shared) {
    struct loop *loop = shared;
    is_in_a_loop = 1;
    keep_to_one_core(&loop->cores, loop->arrived++);
    loop->awaited--;
    for (long spins = 0; loop->awaited > 0; spins++)
        if (spins > SPINS_BEFORE_YIELDING) sched_yield();
    take_tasks(loop);
    return 0;
}

int do_par_for(void *user_context, int (*task)(void *, int, uint8_t *), int min, int size, uint8_t *closure) {
    int wanted = thread_count < size ? thread_count : size, started = 0;
    if (wanted > MOST_THREADS) wanted = MOST_THREADS;
    struct loop loop = {user_context, task, closure, min, .left = size, .awaited = wanted};
    pthread_t threads[MOST_THREADS];
    if (!is_in_a_loop && wanted > 1 && !sched_getaffinity(0, sizeof loop.cores, &loop.cores)) {
        while (started < wanted && !pthread_create(&threads[started], 0, work, &loop)) started++;
        loop.awaited -= wanted - started;
    }
    while (started--) pthread_join(threads[started], 0);
    take_tasks(&loop);
    return loop.status;
}
