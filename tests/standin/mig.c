/* MIG devices, and GPM profiling. A handle stands for a position, whatever is there now. */

VALUE(nvmlDeviceGetGpuInstanceId, unsigned, "gpu_instance")

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    DEVICE(device);
    *count = flag("mig_mode", device->gpu) ? 7 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *mig) {
    DEVICE(device);
    if (index >= MAX_MIG) return NVML_ERROR_INVALID_ARGUMENT;
    if (!find("gpu_instance", device->gpu, index + 1, 0)) return NVML_ERROR_NOT_FOUND;
    *mig = &handles[device->gpu][index + 1];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    DEVICE(device);
    READ(device, "slices", 0, &attributes->gpuInstanceSliceCount);
    attributes->computeInstanceSliceCount = attributes->gpuInstanceSliceCount;
    return NVML_SUCCESS;
}

static nvmlDevice_t instance_of(nvmlDevice_t board, unsigned id) {
    for (unsigned mig = 1; mig <= MAX_MIG; mig++) {
        Entry *entry = find("gpu_instance", board->gpu, mig, 0);
        if (entry && entry->value == id) return &handles[board->gpu][mig];
    }
    return NULL;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id,
                                          nvmlGpuInstance_t *instance) {
    DEVICE(device);
    if (!flag("privileged", NODE)) return NVML_ERROR_NO_PERMISSION;
    *instance = (nvmlGpuInstance_t)instance_of(device, id);
    return *instance ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info) {
    nvmlDevice_t device = (nvmlDevice_t)instance;
    DEVICE(device);
    READ(device, "gpu_instance", 0, &info->id);
    READ(device, "placement", 0, &info->placement.start);
    return NVML_SUCCESS;
}

#if DRIVER > 470
struct nvmlGpmSample_st {
    nvmlDevice_t device;
    uint64_t taken;
};

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    DEVICE(device);
    support->isSupportedDevice = flag("has_gpm", device->gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    ENTER(NODE);
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    ENTER(NODE);
    free(sample);
    return NVML_SUCCESS;
}

static nvmlReturn_t take_sample(nvmlDevice_t device, nvmlGpmSample_t sample) {
    if (!device) return NVML_ERROR_INVALID_ARGUMENT;
    if (!flag("has_gpm", device->gpu)) return NVML_ERROR_NOT_SUPPORTED;
    *sample = (struct nvmlGpmSample_st){device, microseconds(CLOCK_MONOTONIC)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    DEVICE(device);
    return take_sample(device, sample);
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned id, nvmlGpmSample_t sample) {
    DEVICE(device);
    return take_sample(instance_of(device, id), sample);
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
    nvmlDevice_t device = query->sample2->device;
    DEVICE(device);
    if (query->version != NVML_GPM_METRICS_GET_VERSION || query->sample1->device != device ||
        query->sample2->taken < query->sample1->taken + 100000)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < query->numMetrics; i++) {
        Entry *entry = find("gpm", device->gpu, device->mig, query->metrics[i].metricId);
        query->metrics[i].nvmlReturn = entry ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        query->metrics[i].value = entry ? entry->value : 0;
    }
    return NVML_SUCCESS;
}
#endif
