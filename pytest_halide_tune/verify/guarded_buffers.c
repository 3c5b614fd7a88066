/* Lets a pipeline go on after it has touched a page beside a buffer, and notes which pages it touched. */
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Mirrored by _Fence in guarded_buffers.py. The touched pages are from `first` up to `last`. */
struct fence {
    uintptr_t start, end, first, last;
    struct fence *next;
    unsigned char filling;
};

static struct fence *fences;
static struct sigaction previous;
static uintptr_t page_size;

static void open_page(int signal, siginfo_t *fault, void *context) {
    uintptr_t page = (uintptr_t)fault->si_addr / page_size * page_size;
    for (struct fence *one = fences; one; one = one->next) {
        if (page < one->start || page >= one->end || mprotect((void *)page, page_size, PROT_READ | PROT_WRITE)) continue;
        memset((void *)page, one->filling, page_size);
        if (!one->last || page < one->first) one->first = page;
        if (page + page_size > one->last) one->last = page + page_size;
        return;
    }
    sigaction(SIGSEGV, &previous, 0); /* Some other fault, which now happens again. */
}

int put_up(struct fence *fence) {
    struct sigaction action = {.sa_sigaction = open_page, .sa_flags = SA_SIGINFO};
    if (!fences) page_size = sysconf(_SC_PAGESIZE), sigaction(SIGSEGV, &action, &previous);
    fence->next = fences, fences = fence;
    return mprotect((void *)fence->start, fence->end - fence->start, PROT_NONE);
}

void take_all_down(void) {
    if (fences) sigaction(SIGSEGV, &previous, 0);
    fences = 0;
}
