/* On an idle stream an event happens at once, and the kernel after it only when its launch arrives. So a function on the
   host holds the stream until the work is queued. It gives way after a while, since the caller may be waiting for it. */
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

static const double LONGEST_HOLD_SECONDS = 0.02;
/* Holds are numbered from 1. Whichever side ends one first sets this to its number. */
static atomic_uintptr_t holds_ended;
static uintptr_t holds_begun;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void wait_for_release(void *number) {
    uintptr_t earlier = (uintptr_t)number - 1;
    for (double start = now(); holds_ended == earlier && now() - start < LONGEST_HOLD_SECONDS;) sched_yield();
    atomic_compare_exchange_strong(&holds_ended, &earlier, (uintptr_t)number);
}

typedef int (*host_launcher)(void *stream, void (*function)(void *), void *argument);

static int hold(host_launcher launch_on_host, void *stream) { return launch_on_host(stream, wait_for_release, (void *)++holds_begun); }

/* Gives 0 if the hold had already given way. */
static int release(void) { return atomic_exchange(&holds_ended, holds_begun) != holds_begun; }
