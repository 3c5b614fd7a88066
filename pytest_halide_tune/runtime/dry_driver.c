/* Takes the CUDA driver's place while a pipeline's host code runs, and does nothing but note what each launch asks for.
   Halide works out a kernel's shared memory as it runs, so the figure is in neither the PTX nor the object. */
#include <stdint.h>

/* Is told a launch's kernel, its blocks and threads along each axis, and its shared memory. */
void (*on_launch)(const char *, const unsigned *);

int cuModuleGetFunction(const char **kernel, void *module, const char *name) { return *kernel = name, 0; }

int cuLaunchKernel(const char *kernel, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes) {
    on_launch(kernel, (unsigned[]){blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z, shared_bytes});
    return 0;
}

#define SUCCEEDS(name) int name(void) { return 0; }
#define GIVES(type, name) int name(type *result) { return *result = 1, 0; }

GIVES(int, cuDeviceGetCount) GIVES(int, cuDeviceGet) GIVES(int, cuCtxGetDevice) GIVES(int, cuDeviceGetAttribute)
GIVES(uintptr_t, cuCtxCreate_v2) GIVES(uintptr_t, cuModuleLoadDataEx)
GIVES(uint64_t, cuMemAlloc_v2)
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuDeviceTotalMem_v2) SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuProfilerStop)
SUCCEEDS(cuCtxGetApiVersion) SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemcpyHtoD_v2) SUCCEEDS(cuMemcpyDtoH_v2) SUCCEEDS(cuMemcpyDtoD_v2) SUCCEEDS(cuMemcpy3D_v2)
SUCCEEDS(cuMemcpyHtoDAsync_v2) SUCCEEDS(cuMemcpyDtoHAsync_v2) SUCCEEDS(cuMemcpyDtoDAsync_v2) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuPointerGetAttribute) SUCCEEDS(cuStreamSynchronize)
