/* The most memory that a pipeline holds at once, on the heap and on the device. Which tasks of a parallel loop overlap is
   luck, so a loop counts as its hungriest task on every thread. That makes the figure the same on each run. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

typedef int (*task)(void *user_context, int index, uint8_t *closure);

/* halide_buffer_t, and the starts of halide_device_interface_t and of its impl. */
struct buffer {
    uint64_t device;
    void *interface, *host;
    uint64_t flags;
    uint8_t code, bits;
    uint16_t lanes;
    int32_t dimensions;
    struct { int32_t min, extent, stride, flags; } *dim;
};
typedef int (*buffer_operation)(void *user_context, struct buffer *);
struct interface {
    void *functions[15];
    struct { void *modules[2]; buffer_operation allocate, release; } *impl;
};

struct account { int64_t held, peak; } whole;
int64_t device_allocations, device_bytes;

enum { MOST_BLOCKS = 1 << 14 };
static struct block { uint64_t address; int64_t bytes; } blocks[MOST_BLOCKS];
static int block_count, threads;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct account *own_task;

static void *(*host_allocate)(void *, size_t);
static void (*host_release)(void *, void *);
static int (*pool)(void *, task, int, int, uint8_t *);
static buffer_operation device_allocate, device_release;

static void take(uint64_t address, int64_t bytes) {
    struct account *account = own_task ? own_task : &whole;
    pthread_mutex_lock(&lock);
    if (block_count < MOST_BLOCKS) blocks[block_count++] = (struct block){address, bytes};
    if ((account->held += bytes) > account->peak) account->peak = account->held;
    pthread_mutex_unlock(&lock);
}

static void give_back(uint64_t address) {
    pthread_mutex_lock(&lock);
    for (int i = block_count; i--;) {
        if (blocks[i].address != address) continue;
        (own_task ? own_task : &whole)->held -= blocks[i].bytes;
        blocks[i] = blocks[--block_count];
        break;
    }
    pthread_mutex_unlock(&lock);
}

void *on_malloc(void *user_context, size_t bytes) {
    void *memory = host_allocate(user_context, bytes);
    if (memory) take((uintptr_t)memory, bytes);
    return memory;
}

void on_free(void *user_context, void *memory) { give_back((uintptr_t)memory), host_release(user_context, memory); }

static int on_device_malloc(void *user_context, struct buffer *buffer) {
    const int had_some = buffer->device != 0, status = device_allocate(user_context, buffer);
    int64_t values = 1;
    if (had_some || status) return status;
    for (int i = 0; i < buffer->dimensions; i++) values += (int64_t)(buffer->dim[i].extent - 1) * buffer->dim[i].stride;
    const int64_t bytes = values * ((buffer->bits + 7) / 8);
    return take(buffer->device, bytes), device_allocations++, device_bytes += bytes, 0;
}

static int on_device_free(void *user_context, struct buffer *buffer) { return give_back(buffer->device), device_release(user_context, buffer); }

struct loop { task body; uint8_t *closure; int64_t hungriest; };

static int on_task(void *user_context, int index, uint8_t *shared) {
    struct loop *loop = (struct loop *)shared;
    struct account account = {0, 0};
    own_task = &account;
    const int status = loop->body(user_context, index, loop->closure);
    own_task = 0;
    pthread_mutex_lock(&lock);
    if (account.peak > loop->hungriest) loop->hungriest = account.peak;
    return pthread_mutex_unlock(&lock), status;
}

int on_par_for(void *user_context, task body, int min, int size, uint8_t *closure) {
    struct loop loop = {body, closure, 0};
    int status = 0;
    if (own_task) {
        for (int i = 0; i < size && !status; i++) status = body(user_context, min + i, closure);
        return status;
    }
    status = pool(user_context, on_task, min, size, (uint8_t *)&loop);
    pthread_mutex_lock(&lock);
    const int64_t most = whole.held + loop.hungriest * (size < threads ? size : threads);
    if (most > whole.peak) whole.peak = most;
    return pthread_mutex_unlock(&lock), status;
}

void watch_host(void *allocate, void *release, void *do_par_for, int thread_count) {
    host_allocate = allocate, host_release = release, pool = do_par_for, threads = thread_count;
}

/* For one runtime. Its buffers so far are not counted. */
void watch_device(struct interface *interface) {
    static struct interface *watched;
    if (watched) watched->impl->allocate = device_allocate, watched->impl->release = device_release;
    device_allocate = interface->impl->allocate, device_release = interface->impl->release;
    interface->impl->allocate = on_device_malloc, interface->impl->release = on_device_free;
    watched = interface;
}
