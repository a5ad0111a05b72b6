/* As much of libcuda.so.1 as Triton's loader and launcher call. Launches go to a callback. */

#include <stddef.h>
#include <stdint.h>

enum { SUCCESS = 0, INVALID_CONTEXT = 201 };
enum { SHARED_MEMORY_PER_MULTIPROCESSOR = 81, SHARED_MEMORY_PER_BLOCK_OPTIN = 97 };
enum { MAX_THREADS_PER_BLOCK = 0 };

/* For the tests to set and read. */
int (*on_launch)(const void *config, void *function, void **parameters);
_Atomic long loads, unloads, pointer_queries;

/* As in CUDA, a new thread has no context, and can neither load nor launch without one. */
static _Thread_local void *context;

#define SUCCEEDS(name) int name() { return SUCCESS; }
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)

int cuDriverGetVersion(int *version) { *version = 13000; return SUCCESS; }
int cuGetErrorString(int error, const char **text) { *text = "the mock driver failed"; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = 1; return SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return SUCCESS; }
int cuDevicePrimaryCtxRetain(void **retained, int device) { *retained = &on_launch; return SUCCESS; }
int cuCtxGetCurrent(void **current) { *current = context; return SUCCESS; }
int cuCtxSetCurrent(void *current) { context = current; return SUCCESS; }
int cuCtxGetDevice(int *device) { *device = 0; return SUCCESS; }
int cuCtxGetLimit(size_t *value, int limit) { *value = 1 << 20; return SUCCESS; }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) { /* an H100's; nothing depends on the others */
    case SHARED_MEMORY_PER_MULTIPROCESSOR: *value = 228 * 1024; break;
    case SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 227 * 1024; break;
    default: *value = 1;
    }
    return SUCCESS;
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
    *value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return SUCCESS;
}

int cuPointerGetAttribute(uint64_t *on_device, int attribute, uint64_t address) {
    pointer_queries++;
    *on_device = address;
    return SUCCESS;
}

int cuModuleLoadData(intptr_t *module, const void *image) {
    if (!context) return INVALID_CONTEXT;
    *module = ++loads;
    return SUCCESS;
}

int cuModuleGetFunction(intptr_t *function, intptr_t module, const char *name) { *function = module; return SUCCESS; }
int cuModuleUnload(intptr_t module) { unloads++; return SUCCESS; }

int cuLaunchKernelEx(const void *config, void *function, void **parameters, void **extra) {
    return context ? on_launch(config, function, parameters) : INVALID_CONTEXT;
}
