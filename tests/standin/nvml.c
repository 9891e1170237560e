/* A stand-in for libnvidia-ml.so.1. With -DDRIVER=470 it has only what that branch has. */
#include <stdio.h>

#include "standin.h"

/* Each file builds on those before it. */
#include "device.c"
#include "processes.c"
#include "events.c"
#include "mig.c"
#include "platform.c"
#include "nvidia_smi.c"

/* Like the driver, this lists the GPUs once, and sees new ones only after a new start. */
static nvmlReturn_t start(void) {
    CHECK(enter("nvmlInit", NODE));
    if (opened++) return NVML_SUCCESS;
    const unsigned *order = list("order", NODE, 0, sizeof *order, &gpu_count);
    memcpy(gpu_order, order, gpu_count * sizeof *order);
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        for (unsigned mig = 0; mig <= MAX_MIG; mig++)
            handles[gpu][mig] = (struct nvmlDevice_st){gpu, mig};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return start(); }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return start(); }

nvmlReturn_t nvmlShutdown(void) {
    ENTER(NODE);
    opened--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t status) {
    switch (status) {
    case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
    case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
    case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
    default: return "Unknown Error";
    }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
    ENTER(NODE);
    return copy_text("driver_version", NODE, 0, version, room);
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned room) {
    if (room < 4) return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(version, "12.", 3);
    return copy_text("driver_version", NODE, 0, version + 3, room - 3);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    ENTER(NODE);
    *version = DRIVER < 535 ? 11040 : DRIVER < 575 ? 12020 : DRIVER < 580 ? 12090 : 13020;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned room) {
    ENTER(NODE);
    snprintf(name, room, "/opt/bin/task-%u --token=secret", pid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NODE);
    *count = gpu_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (index >= gpu_count) return opened ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_UNINITIALIZED;
    nvmlDevice_t found = &handles[gpu_order[index]][0];
    DEVICE(found);
    *device = found;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    DEVICE(device);
    for (*index = 0; gpu_order[*index] != device->gpu;) ++*index;
    return NVML_SUCCESS;
}
