/* Stands in for both libcuda and NVML on a machine with no NVIDIA card.

   A launch returns at once. Its kernel keeps its stream busy for 2 ms (3 after an L2 flush, 10 when throttled), and
   has filled its buffers with zeros only once the stream is waited for. An event happens as soon as its stream has
   nothing before it, so the time that a stream stands idle between two events counts.

   STAND_IN_CARDS      names from the table below, separated by commas; CUDA_VISIBLE_DEVICES picks from them
   STAND_IN_LOG        a file to append a line to for each call: process, card, call, stream
   STAND_IN_FAULT      "call status [card [processes]]": that call fails, on that card, once so many processes have used it
   STAND_IN_THROTTLED  for how many launches of each process, after its tenth, the card is too hot
   STAND_IN_CAPPED     flags the power cap all the time, at the full clock
   STAND_IN_KERNEL_US  in place of the 2 ms; STAND_IN_LAUNCH_US is what a launch takes on the host
   STAND_IN_CONTEXTS   how many processes may have one at once. 1 is exclusive-process mode
   STAND_IN_MEMORY_KB  what the card holds
   STAND_IN_OVERRUN    bytes that a kernel writes past each buffer
   STAND_IN_OTHERS     how many other processes are on the card
   STAND_IN_NO_SENSORS makes every sensor unsupported */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static const struct card {
    const char *key, *name;
    int major, minor, sms, shared_per_sm, blocks, threads, l2;
} table[] = {
    {"K80", "Tesla K80", 3, 7, 13, 114688, 0 /* its driver can't say */, 2048, 1572864},
    {"V100", "Tesla V100-SXM2-16GB", 7, 0, 80, 98304, 32, 2048, 6291456},
    {"A100", "NVIDIA A100-SXM4-40GB", 8, 0, 108, 167936, 32, 2048, 41943040},
    {"MIG", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", 8, 0, 14, 167936, 32, 2048, 5242880},
    {"3090", "NVIDIA GeForce RTX 3090", 8, 6, 82, 102400, 16, 1536, 6291456},
    {"H100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 233472, 32, 2048, 52428800},
};
enum { OWN_CONTEXT = 8, PRIMARY_CONTEXT = 16, STREAMS = 4, SELF_CHECK = 16 };

static int used_card = -1, launches, flushed, depth;
static void *contexts[16];
/* `clock` is the stream's own time. While a host function holds the stream, work adds to `queued` and none is idle. */
static struct stream { double clock, busy_until, queued; int pending, is_held; pthread_t holder; void (*function)(void *); } streams[STREAMS];
/* A kernel is given `values`, which was last uploaded to, and may lie within the allocation. */
static struct { char *memory, *values; size_t size, values_size; int being_written; } allocations[4096];
static int slots;
static size_t allocated;

static int number(const char *variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }

/* The index-th word of a list, or null. */
static const char *word(const char *list, int index) {
    while (list && index--) list = strchr(list, ',') ? strchr(list, ',') + 1 : 0;
    return list && *list ? list : 0;
}

static int physical(int ordinal) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *entry = word(visible, ordinal);
    int index = !visible ? ordinal : entry ? atoi(entry) : -1;
    return index >= 0 && word(getenv("STAND_IN_CARDS"), index) ? index : -1;
}

static const struct card *card(int index) {
    const struct card *found = table;
    while (strncmp(word(getenv("STAND_IN_CARDS"), index), found->key, strlen(found->key))) found++;
    return found;
}

static int processes_that_used(int index) {
    FILE *log = fopen(getenv("STAND_IN_LOG"), "r");
    char call[64];
    int count = 0, on;
    while (log && fscanf(log, "%*d %d %63s %*d", &on, call) == 2) count += on == index && !strcmp(call, "context");
    return log && fclose(log), count;
}

/* Logs a call, and gives its status. */
static int call(const char *name, void *stream) {
    char failing[64] = "";
    int status = 0, on = used_card, after = 0;
    if (getenv("STAND_IN_FAULT")) sscanf(getenv("STAND_IN_FAULT"), "%63s %d %d %d", failing, &status, &on, &after);
    if (!strcmp(failing, name) && on == used_card && (!after || processes_that_used(on) >= after)) return status;
    FILE *log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : 0;
    if (log) fprintf(log, "%d %d %s %d\n", getpid(), used_card, name, (int)(intptr_t)stream), fclose(log);
    return 0;
}

static double now(void) {
    struct timespec time;
    return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec + 1e-9 * time.tv_nsec;
}

static int throttled(void) { return launches >= 10 && launches < 10 + number("STAND_IN_THROTTLED"); }
static int text(char *into, const char *value) { return strcpy(into, value), 0; }
static int handle(void **into) { return *into = (void *)8, 0; }
#define SUCCEEDS(name) int name(void) { return 0; }
#define UNSUPPORTED(name) int name(void) { return 801; }

/* NVML. It has no call that changes a setting, so trying one would fail. */
static int sensor(unsigned *into, unsigned value) { return getenv("STAND_IN_NO_SENSORS") ? 3 : (*into = value, 0); }
SUCCEEDS(nvmlInitWithFlags)
int nvmlSystemGetDriverVersion(char *version, unsigned size) { return text(version, "550.0"); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, intptr_t *device) { return *device = 1 + strtol(id + 5, 0, 16), 0; }
int nvmlDeviceGetHandleByUUID(const char *id, intptr_t *device) { return *device = 1 + atoi(strrchr(id, '-') + 1), 0; }
int nvmlDeviceGetClockInfo(intptr_t device, int clock, unsigned *mhz) { return sensor(mhz, clock != 1 ? 9751 : throttled() ? 900 : 1695); }
int nvmlDeviceGetTemperature(intptr_t device, int where, unsigned *degrees) { return sensor(degrees, 59 + device); }
int nvmlDeviceGetPowerUsage(intptr_t device, unsigned *milliwatts) { return sensor(milliwatts, 215500); }
/* Only by its older name, as before driver 535. */
int nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t device, unsigned *low_half) { return sensor(low_half, throttled() ? 0x20 : 0x4 * number("STAND_IN_CAPPED")); }
int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t device, unsigned *count, struct { unsigned pid; uint64_t memory, ids; } *into) {
    if (getenv("STAND_IN_NO_SENSORS")) return 3;
    *count = 1 + number("STAND_IN_OTHERS");
    for (unsigned i = 0; into && i < *count; i++) into[i].pid = i ? 1 : getpid();
    return into ? 0 : 7;
}

/* The driver. */
SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuProfilerStop) SUCCEEDS(cuModuleUnload)
UNSUPPORTED(cuMemcpy3D_v2) UNSUPPORTED(cuMemcpyDtoD_v2) UNSUPPORTED(cuMemcpyDtoDAsync_v2)
UNSUPPORTED(cuPointerGetAttribute) UNSUPPORTED(cuModuleLoadData)
int cuInit(unsigned flags) { return physical(0) < 0 ? 100 : 0; }
int cuGetErrorName(int status, const char **name) { return *name = status == 100 ? "CUDA_ERROR_NO_DEVICE" : 0, 0; }
int cuDriverGetVersion(int *version) { return *version = 12040, 0; }
int cuDeviceGetCount(int *count) { for (*count = 0; physical(*count) >= 0;) ++*count; return 0; }
int cuDeviceGet(int *device, int ordinal) { return (*device = physical(ordinal)) < 0 ? 101 : 0; }
int cuDeviceGetName(char *name, int size, int device) { return text(name, card(device)->name); }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return sprintf(id, "0000:%02X:00.0", device), 0; }
int cuDeviceGetUuid_v2(char *id, int device) { return memset(id, 0, 16), id[15] = device, 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)24 << 30, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    const struct card *c = card(device);
    int values[128] = {[1] = 1024, [8] = 49152, [10] = 32, [16] = c->sms, [20] = 3 * (number("STAND_IN_CONTEXTS") == 1), [38] = c->l2, [39] = c->threads,
                       [75] = c->major, [76] = c->minor, [81] = c->shared_per_sm, [106] = c->blocks};
    return *value = values[attribute], attribute == 106 && !*value;
}

static int open_context(int device) {
    static int has_one;
    char path[4096];
    for (int i = 0; i < number("STAND_IN_CONTEXTS") && !has_one; i++) {
        sprintf(path, "%s.%d.%d", getenv("STAND_IN_LOG"), device, i);
        has_one = !flock(open(path, O_CREAT | O_RDWR, 0600), LOCK_EX | LOCK_NB);
    }
    if (number("STAND_IN_CONTEXTS")) usleep(200000); /* As long as a real one takes, so that jobs overlap. */
    return used_card = device, number("STAND_IN_CONTEXTS") && !has_one ? call("refusal", 0), 46 : call("context", 0);
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) {
    return *context = contexts[depth++] = (void *)OWN_CONTEXT, open_context(device);
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
    return *context = (void *)PRIMARY_CONTEXT, open_context(device);
}
int cuCtxPushCurrent_v2(void *context) { return contexts[depth++] = context, contexts[0] == context ? 0 : 201; }
int cuCtxPopCurrent_v2(void **context) { return *context = contexts[--depth], 0; }
int cuCtxGetCurrent(void **context) { return *context = depth ? contexts[depth - 1] : 0, 0; }
int cuCtxGetDevice(int *device) { return *device = used_card, 0; }
int cuCtxGetApiVersion(void *context, unsigned *version) { return *version = 3020, 0; }

int cuModuleLoadDataEx(void **module, const char *ptx) {
    if (atoi(strstr(ptx, ".target sm_") + 11) > 10 * card(used_card)->major + card(used_card)->minor) return 218;
    return handle(module), call("load", 0);
}
int cuModuleGetFunction(intptr_t *function, void *module, const char *name) { return *function = strstr(name, "mixed") ? SELF_CHECK : 8, 0; }

int cuMemAlloc_v2(void **memory, size_t size) {
    if (getenv("STAND_IN_MEMORY_KB") && allocated + size > 1024 * (size_t)number("STAND_IN_MEMORY_KB")) return 2;
    int slot = 0, status = call(size > 1000 ? "allocate" : "allocate_little", 0);
    while (allocations[slot].memory) slot++;
    if (status) return status;
    if (slot == slots) slots++;
    *memory = allocations[slot].memory = allocations[slot].values = malloc(size + number("STAND_IN_OVERRUN"));
    return allocated += allocations[slot].size = allocations[slot].values_size = size, 0;
}
int cuMemFree_v2(void *memory) {
    for (int i = 0; i < slots; i++)
        if (allocations[i].memory == memory) free(memory), allocated -= allocations[i].size, memset(&allocations[i], 0, sizeof *allocations);
    return call("free", 0);
}

static void occupy(struct stream *stream, double seconds) {
    double idle = stream->is_held ? 0 : now() - stream->busy_until;
    if (idle > 0) stream->clock += idle, stream->busy_until += idle;
    stream->clock += seconds;
    *(stream->is_held ? &stream->queued : &stream->busy_until) += seconds;
}

static void *run_host_function(void *stream) { return ((struct stream *)stream)->function(0), (void *)0; }
int cuLaunchHostFunc(intptr_t number, void (*function)(void *), void *argument) {
    struct stream *stream = &streams[number];
    stream->function = function, stream->is_held = 1;
    return pthread_create(&stream->holder, 0, run_host_function, stream), call("hold", (void *)number);
}

int cuStreamSynchronize(intptr_t number) {
    struct stream *stream = &streams[number];
    if (stream->is_held) pthread_join(stream->holder, 0), stream->busy_until = now() + stream->queued;
    int pending = stream->pending;
    double left = stream->busy_until - now();
    if (left > 0) usleep(1 + 1e6 * left);
    stream->pending = stream->is_held = stream->queued = 0;
    size_t overrun = getenv("STAND_IN_OVERRUN") ? atoi(getenv("STAND_IN_OVERRUN")) : 0;
    for (int i = 0; pending && i < slots; i++)
        if (allocations[i].being_written)
            memset(allocations[i].values, allocations[i].being_written = 0, allocations[i].values_size + overrun);
    return call(pending ? "sync" : "sync_idle", (void *)number);
}
int cuCtxSynchronize(void) { return cuStreamSynchronize(0); }

int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *stream) {
    for (int i = 0; i < slots; i++)
        if ((size_t)((char *)to - allocations[i].memory) < allocations[i].size) allocations[i].values = to, allocations[i].values_size = size;
    return memcpy(to, from, size), call("upload", stream);
}
/* To pageable memory, the real one waits too. */
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) {
    return cuStreamSynchronize((intptr_t)stream), memcpy(to, from, size), call("download", stream);
}
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return cuMemcpyHtoDAsync_v2(to, from, size, 0); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return cuMemcpyDtoHAsync_v2(to, from, size, 0); }
int cuMemsetD8Async(void *memory, unsigned char value, size_t size, void *stream) {
    return flushed = size >= (size_t)card(used_card)->l2, call("flush", stream);
}

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, intptr_t stream, void ***arguments) {
    if (bx * by * bz > 1024 || shared > 49152) return 1;
    double usual = getenv("STAND_IN_KERNEL_US") ? 1e-6 * number("STAND_IN_KERNEL_US") : 0.002;
    for (double start = now(); now() - start < 1e-6 * number("STAND_IN_LAUNCH_US");) continue;
    occupy(&streams[stream], kernel == (void *)SELF_CHECK ? 0.015 : throttled() ? 0.010 : flushed ? 0.003 : usual);
    launches++, flushed = 0, streams[stream].pending = 1;
    for (; *arguments; arguments++)
        for (int i = 0; i < slots; i++) allocations[i].being_written |= allocations[i].memory && **arguments == allocations[i].values;
    return call("launch", (void *)stream);
}

struct event { double at; intptr_t stream; };
int cuStreamCreate(intptr_t *stream, unsigned flags) { return *stream = 1, 0; }
int cuEventCreate(struct event **event, unsigned flags) { return *event = calloc(1, sizeof **event), 0; }
int cuEventRecord(struct event *event, intptr_t stream) {
    if (getenv("STAND_IN_STRAY_EVENTS")) stream = STREAMS - 1;
    return occupy(&streams[stream], 0), event->at = streams[stream].clock, event->stream = stream, call("record", (void *)stream);
}
int cuEventElapsedTime(float *milliseconds, struct event *start, struct event *stop) {
    return *milliseconds = 1e3 * (stop->at - start->at), streams[stop->stream].pending ? 600 : 0;
}
/* Only Ray calls these, to label its node. */
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 0; }
int nvmlShutdown(void) { return 0; }
