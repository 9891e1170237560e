/* Stands in for libcuda and libamdhip64 as far as `make hardware` uses them. It does no work. */
#include <unistd.h>

#define SUCCEEDS(name) \
    int name(void) { return 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuMemAlloc_v2)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(hipMalloc)
SUCCEEDS(hipMemsetAsync)

int cuCtxSynchronize(void) { return usleep(5000); }

int hipDeviceSynchronize(void) { return usleep(5000); }
