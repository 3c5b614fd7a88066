/* Times each kernel of any GPU pipeline by the device's events. Halide's runtime takes the driver's functions from the
   first library that has them, so this is loaded before the driver, and passes each call on. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#include "../runtime/hold.h"

#define FROM(library, name) ({ static void *found; found ? found : (found = dlsym(dlopen(library, RTLD_NOW), #name)); })
enum { CL_QUEUE_PROFILING_ENABLE = 2, CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END };

/* Mirrored by _Launch in stage_timer.py. The allocations are those since the launch before. */
struct launch {
    const char *name;
    double seconds;
    int64_t threads, allocations, bytes;
    void *start, *stop, *context;
} *launches;
static int count, room, is_recording;
static const char *next_name;
/* Two counters of memory_meter.c. */
int64_t *device_allocations_at, *device_bytes_at;

static struct launch *add_launch(int64_t threads) {
    if (count == room) {
        launches = realloc(launches, (room = 2 * room + 64) * sizeof *launches);
        for (int i = count; i < room; i++) launches[i] = (struct launch){0};
    }
    struct launch *launch = &launches[count++];
    launch->name = next_name, launch->threads = threads;
    launch->allocations = *device_allocations_at, launch->bytes = *device_bytes_at;
    *device_allocations_at = *device_bytes_at = 0;
    return launch;
}

void *clCreateCommandQueue(void *context, void *device, uint64_t properties, int *status) {
    void *(*create)(void *, void *, uint64_t, int *) = FROM("libOpenCL.so.1", clCreateCommandQueue);
    return create(context, device, properties | CL_QUEUE_PROFILING_ENABLE, status);
}

void *clCreateKernel(void *program, const char *name, int *status) {
    void *(*create)(void *, const char *, int *) = FROM("libOpenCL.so.1", clCreateKernel);
    return create(program, next_name = name, status);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned dimensions, size_t *offset, size_t *all, size_t *group,
                           unsigned waits, void *awaited, void *event) {
    int (*enqueue)(void *, void *, unsigned, size_t *, size_t *, size_t *, unsigned, void *, void **) = FROM("libOpenCL.so.1", clEnqueueNDRangeKernel);
    return enqueue(queue, kernel, dimensions, offset, all, group, waits, awaited, is_recording ? &add_launch(all[0] * all[1] * all[2])->stop : event);
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    int (*get)(void **, void *, const char *) = FROM("libcuda.so.1", cuModuleGetFunction);
    return get(function, module, next_name = name);
}

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
                   void *stream, void **arguments, void **extra) {
    __typeof__(cuLaunchKernel) *run = FROM("libcuda.so.1", cuLaunchKernel);
    if (!is_recording) return run(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
    int (*create)(void **, unsigned) = FROM("libcuda.so.1", cuEventCreate), (*record)(void *, void *) = FROM("libcuda.so.1", cuEventRecord);
    int (*current)(void **) = FROM("libcuda.so.1", cuCtxGetCurrent);
    struct launch *launch = add_launch((int64_t)gx * gy * gz * bx * by * bz);
    int status = current(&launch->context);
    if (!status && !launch->start && !(status = create(&launch->start, 0))) status = create(&launch->stop, 0);
    const host_launcher launch_on_host = FROM("libcuda.so.1", cuLaunchHostFunc);
    if (!status && launch_on_host) status = hold(launch_on_host, stream);
    if (!status) status = record(launch->start, stream);
    if (!status) status = run(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
    if (!status) status = record(launch->stop, stream);
    return release(), status;
}

static int read_cuda(struct launch *launch) {
    int (*push)(void *) = FROM("libcuda.so.1", cuCtxPushCurrent_v2), (*pop)(void **) = FROM("libcuda.so.1", cuCtxPopCurrent_v2);
    int (*elapsed)(float *, void *, void *) = FROM("libcuda.so.1", cuEventElapsedTime);
    float milliseconds = 0;
    int status = push(launch->context);
    if (!status) status = elapsed(&milliseconds, launch->start, launch->stop), pop(&launch->context);
    return launch->seconds = 1e-3 * milliseconds, status;
}

static int read_opencl(struct launch *launch) {
    int (*info)(void *, unsigned, size_t, uint64_t *, size_t *) = FROM("libOpenCL.so.1", clGetEventProfilingInfo);
    int (*release)(void *) = FROM("libOpenCL.so.1", clReleaseEvent);
    uint64_t start = 0, end = 0;
    int status = info(launch->stop, CL_PROFILING_COMMAND_START, sizeof start, &start, 0);
    if (!status) status = info(launch->stop, CL_PROFILING_COMMAND_END, sizeof end, &end, 0);
    return release(launch->stop), launch->seconds = 1e-9 * (end - start), status;
}

void record_launches(void) { count = *device_allocations_at = *device_bytes_at = 0, is_recording = 1; }

/* Once the device is idle: stops recording, fills in the launches, and gives their number and the driver's status. */
int read_launches(int *found) {
    int status = 0;
    for (int i = 0; i < count && !status; i++) status = (launches[i].start ? read_cuda : read_opencl)(&launches[i]);
    return *found = count, is_recording = 0, status;
}
