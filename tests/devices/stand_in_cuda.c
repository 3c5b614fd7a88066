/* Stands in for both libcuda and NVML on a machine with no NVIDIA card. Its kernels compute nothing.
   STAND_IN_CARD is "major minor cores". Launches, waits and copies are appended to the file STAND_IN_LOG. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int note(const char *call) {
    FILE *log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : 0;
    if (log) fprintf(log, "%s\n", call), fclose(log);
    return 0;
}

static int card(int field) {
    int fields[3] = {0};
    sscanf(getenv("STAND_IN_CARD"), "%d %d %d", fields, fields + 1, fields + 2);
    return fields[field];
}

static int text(char *into, const char *value) { return strcpy(into, value), 0; }
static int handle(void **into) { return *into = (void *)8, 0; }

#define SUCCEEDS(name) int name(void) { return 0; }
#define UNSUPPORTED(name) int name(void) { return 801; }

SUCCEEDS(nvmlInitWithFlags)
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) { return strcmp(id, "0000:3B:00.0") ? 6 : handle(device); }
int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) { return *major = card(0), *minor = card(1), 0; }
int nvmlDeviceGetNumGpuCores(void *device, unsigned *cores) { return *cores = card(2), 0; }
int nvmlDeviceGetName(void *device, char *name, unsigned size) { return text(name, "Stand-in GPU"); }
int nvmlDeviceGetUUID(void *device, char *uuid, unsigned size) { return text(uuid, "GPU-stand-in"); }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { return text(version, "0.0"); }

SUCCEEDS(cuInit) SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuProfilerStop) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2)
UNSUPPORTED(cuDeviceGetName) UNSUPPORTED(cuDeviceTotalMem_v2) UNSUPPORTED(cuMemcpy3D_v2) UNSUPPORTED(cuMemcpyDtoD_v2)
UNSUPPORTED(cuMemcpyDtoDAsync_v2) UNSUPPORTED(cuPointerGetAttribute) UNSUPPORTED(cuModuleLoadData)
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return text(id, "0000:3B:00.0"); }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = attribute == 16 ? 7 : 1024, 0; }
int cuCtxCreate_v2(void **context, unsigned flags, int device) { return handle(context); }
int cuCtxGetApiVersion(void *context, unsigned *version) { return *version = 3020, 0; }
int cuModuleLoadDataEx(void **module) { return handle(module); }
int cuModuleGetFunction(void **function) { return handle(function); }
int cuMemAlloc_v2(void **memory, size_t size) { return *memory = calloc(size, 1), 0; }
int cuMemFree_v2(void *memory) { return free(memory), 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), note("upload"); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), note("download"); }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size) { return cuMemcpyHtoD_v2(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size) { return cuMemcpyDtoH_v2(to, from, size); }
int cuLaunchKernel(void) { return note("launch"); }
int cuCtxSynchronize(void) { return note("sync"); }
int cuStreamSynchronize(void *stream) { return note("sync"); }
