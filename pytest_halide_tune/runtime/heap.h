/* What heap.py needs in C. */
#include <malloc.h>
#include <unistd.h>

/* glibc's first threshold for both mapping and trimming, and the most that the one for mapping can grow to. */
enum { FIRST_THRESHOLD = 128 << 10, LAST_THRESHOLD = 32 << 20, PAGE = 4096, PLUG = 16 << 10 };

void *(*counted_malloc)(void *user_context, size_t bytes);
/* The largest block that can raise a threshold, and the sum of all. */
size_t heap_use[2];

void *counting_malloc(void *user_context, size_t bytes) {
    size_t largest = heap_use[0];
    while (largest < bytes && bytes + PAGE <= LAST_THRESHOLD) largest = __sync_val_compare_and_swap(heap_use, largest, bytes);
    __sync_fetch_and_add(heap_use + 1, bytes);
    return counted_malloc(user_context, bytes);
}

void keep_freed_memory(void) { mallopt(M_MMAP_THRESHOLD, LAST_THRESHOLD), mallopt(M_TRIM_THRESHOLD, -1); }

/* As in a new program whose largest freed block was this. */
void reset_heap(size_t largest) {
    const int has_grown = largest >= FIRST_THRESHOLD, threshold = has_grown ? largest + PAGE : FIRST_THRESHOLD;
    mallopt(M_MMAP_THRESHOLD, threshold), mallopt(M_TRIM_THRESHOLD, has_grown ? 2 * threshold : threshold);
    /* A block in a hole that Python has left would never be trimmed, so those are filled for good. */
    const struct mallinfo heap = mallinfo();
    char *top = (char *)sbrk(0) - heap.keepcost, *plug = 0;
    for (int left = heap.fordblks / PLUG; left > 0 && (plug = malloc(PLUG)) < top;) left--;
    free(plug);
    malloc_trim(FIRST_THRESHOLD);
}
