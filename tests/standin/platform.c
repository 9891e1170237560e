/* The fabric, memory repair and the rack. Each call is there from the branch that brought it. */

#define VERSION(out, expected) \
    if ((out)->version != (expected)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH

nvmlReturn_t nvmlDeviceGetRowRemapperHistogram(nvmlDevice_t device,
                                               nvmlRowRemapperHistogramValues_t *banks) {
    DEVICE(device);
    *banks = (nvmlRowRemapperHistogramValues_t){.max = 2500, .high = 40, .partial = 11};
    READ(device, "banks_low", 0, &banks->low);
    READ(device, "banks_none", 0, &banks->none);
    return NVML_SUCCESS;
}

#if DRIVER > 470
VALUE(nvmlDeviceGetBusType, nvmlBusType_t, "bus_type")

/* A GPU without a fabric answers, with a state of 0. */
#define FABRIC(device, info)                           \
    (info)->state = flag("fabric_state", device->gpu); \
    (info)->status = flag("fabric_status", device->gpu); \
    (info)->cliqueId = 32766;                          \
    memset((info)->clusterUuid, 0xAB, sizeof(info)->clusterUuid)

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    DEVICE(device);
    FABRIC(device, info);
    return NVML_SUCCESS;
}
#endif

#if DRIVER > 535
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *versioned) {
    nvmlGpuFabricInfo_v3_t *info = (nvmlGpuFabricInfo_v3_t *)versioned;
    DEVICE(device);
    if (DRIVER >= 580 && info->version == nvmlGpuFabricInfo_v3)
        info->healthSummary = flag("fabric_summary", device->gpu);
    else
        VERSION(info, nvmlGpuFabricInfo_v2);
    FABRIC(device, info);
    info->healthMask = flag("fabric_mask", device->gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *sram) {
    DEVICE(device);
    VERSION(sram, nvmlEccSramErrorStatus_v1);
    sram->aggregateCor = sram->aggregateUncBucketOther = 3;
    READ(device, "sram_threshold_exceeded", 0, &sram->bThresholdExceeded);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *margin) {
    int highest, now;
    DEVICE(device);
    VERSION(margin, nvmlMarginTemperature_v1);
    READ(device, "highest_temperature", 0, &highest);
    READ(device, "temperature", 0, &now);
    margin->marginTemperature = highest - now;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPlatformInfo(nvmlDevice_t device, nvmlPlatformInfo_t *place) {
    DEVICE(device);
    VERSION(place, nvmlPlatformInfo_v2);
    *place = (nvmlPlatformInfo_t){place->version, .slotNumber = 26, .hostId = 1, .moduleId = 2};
    copy_text("chassis", device->gpu, 0, (char *)place->chassisSerialNumber, 16);
    place->trayIndex = flag("tray", device->gpu);
    return NVML_SUCCESS;
}
#endif

#if DRIVER > 575
nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t *repair) {
    DEVICE(device);
    VERSION(repair, nvmlRepairStatus_v1);
    READ(device, "channel_repair", 0, &repair->bChannelRepairPending);
    READ(device, "tpc_repair", 0, &repair->bTpcRepairPending);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device,
                                                    nvmlUnrepairableMemoryStatus_v1_t *memory) {
    DEVICE(device);
    READ(device, "unrepairable", 0, &memory->bUnrepairableMemory);
    return NVML_SUCCESS;
}
#endif
