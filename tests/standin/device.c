/* A board's identity, readings and settings. */

#define TEXT(function, name)                                          \
    nvmlReturn_t function(nvmlDevice_t device, char *out, unsigned room) { \
        DEVICE(device);                                               \
        return copy_text(name, device->gpu, device->mig, out, room);  \
    }

#define VALUE(function, type, name)                         \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        DEVICE(device);                                     \
        READ(device, name, 0, out);                         \
        return NVML_SUCCESS;                                \
    }

#define SELECTED(function, selector_type, type, name)                               \
    nvmlReturn_t function(nvmlDevice_t device, selector_type selector, type *out) { \
        DEVICE(device);                                                             \
        READ(device, name, selector, out);                                          \
        return NVML_SUCCESS;                                                        \
    }

#define CODEC(function, name)                                                     \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *out, unsigned *period) { \
        DEVICE(device);                                                           \
        NOT_UNDER_MIG(device);                                                    \
        READ(device, name, 0, out);                                               \
        *period = 167000;                                                         \
        return NVML_SUCCESS;                                                      \
    }

#define MODE(function, type, name)                                             \
    nvmlReturn_t function(nvmlDevice_t device, type *current, type *pending) { \
        DEVICE(device);                                                        \
        READ(device, name, 0, current);                                        \
        *pending = *current;                                                   \
        return NVML_SUCCESS;                                                   \
    }

#define SETTER(function, name)                                           \
    nvmlReturn_t function(nvmlDevice_t device, nvmlEnableState_t mode) { \
        DEVICE(device);                                                  \
        Entry *entry = find(name, device->gpu, 0, 0);                    \
        if (!entry) return NVML_ERROR_NOT_SUPPORTED;                     \
        if (!flag("privileged", NODE)) return NVML_ERROR_NO_PERMISSION;  \
        entry->value = mode;                                             \
        return NVML_SUCCESS;                                             \
    }

TEXT(nvmlDeviceGetName, "name")
TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetSerial, "serial")
TEXT(nvmlDeviceGetVbiosVersion, "vbios")
TEXT(nvmlDeviceGetInforomImageVersion, "inforom_image")
VALUE(nvmlDeviceGetBrand, nvmlBrandType_t, "brand")
VALUE(nvmlDeviceGetComputeMode, nvmlComputeMode_t, "compute_mode")
VALUE(nvmlDeviceGetVirtualizationMode, nvmlGpuVirtualizationMode_t, "virtual_mode")
VALUE(nvmlDeviceGetPowerManagementDefaultLimit, unsigned, "power_max_limit_mw")
SELECTED(nvmlDeviceGetApplicationsClock, nvmlClockType_t, unsigned, "application_mhz")
MODE(nvmlDeviceGetAutoBoostedClocksEnabled, nvmlEnableState_t, "autoboost")
VALUE(nvmlDeviceGetMinorNumber, unsigned, "minor")
VALUE(nvmlDeviceGetFanSpeed, unsigned, "fan")
VALUE(nvmlDeviceGetPowerUsage, unsigned, "power_mw")
VALUE(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit_mw")
VALUE(nvmlDeviceGetPowerManagementLimit, unsigned, "power_limit_mw")
VALUE(nvmlDeviceGetPerformanceState, nvmlPstates_t, "pstate")
VALUE(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, "persistence_mode")
VALUE(nvmlDeviceGetDisplayMode, nvmlEnableState_t, "display_mode")
VALUE(nvmlDeviceGetDisplayActive, nvmlEnableState_t, "display_active")
VALUE(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie_generation")
VALUE(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "pcie_width")
VALUE(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "pcie_max_generation")
VALUE(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "pcie_max_width")
VALUE(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "throttle_bits")
VALUE(nvmlDeviceGetSupportedClocksThrottleReasons, unsigned long long, "supported_throttle_bits")
SELECTED(nvmlDeviceGetClockInfo, nvmlClockType_t, unsigned, "clock_mhz")
SELECTED(nvmlDeviceGetMaxClockInfo, nvmlClockType_t, unsigned, "max_clock_mhz")
SELECTED(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t, unsigned, "temperature")
SELECTED(nvmlDeviceGetTemperatureThreshold, nvmlTemperatureThresholds_t, unsigned, "threshold")
CODEC(nvmlDeviceGetEncoderUtilization, "encoder")
CODEC(nvmlDeviceGetDecoderUtilization, "decoder")
MODE(nvmlDeviceGetEccMode, nvmlEnableState_t, "ecc_mode")
MODE(nvmlDeviceGetMigMode, unsigned, "mig_mode")
SETTER(nvmlDeviceSetPersistenceMode, "persistence_mode")
SETTER(nvmlDeviceSetAccountingMode, "accounting_mode")

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned *low,
                                                          unsigned *high) {
    DEVICE(device);
    READ(device, "power_max_limit_mw", 0, high);
    *low = *high / 4;
    return NVML_SUCCESS;
}

/* Few boards have the power object. */
nvmlReturn_t nvmlDeviceGetInforomVersion(nvmlDevice_t device, nvmlInforomObject_t object, char *out,
                                         unsigned room) {
    DEVICE(device);
    if (object == NVML_INFOROM_POWER) return NVML_ERROR_NOT_FOUND;
    return copy_text(object == NVML_INFOROM_ECC ? "inforom_ecc" : "inforom_oem", device->gpu, 0, out, room);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    DEVICE(device);
    READ(device, "capability", 0, major);
    READ(device, "capability", 1, minor);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t *bar) {
    DEVICE(device);
    READ(device, "bar1", 0, &bar->bar1Total);
    READ(device, "bar1", 1, &bar->bar1Used);
    bar->bar1Free = bar->bar1Total - bar->bar1Used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    DEVICE(device);
    *pci = (nvmlPciInfo_t){.pciDeviceId = 0x233010de};
    READ(device, "pci_bus", 0, &pci->bus);
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", pci->bus & 0xff);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    DEVICE(device);
    NOT_UNDER_MIG(device);
    READ(device, "utilization", 0, &rates->gpu);
    READ(device, "memory_utilization", 0, &rates->memory);
    return NVML_SUCCESS;
}

static nvmlReturn_t read_memory(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    READ(device, "memory_total", 0, &memory->total);
    READ(device, "memory_reserved", 0, &memory->reserved);
    READ(device, "memory_used", 0, &memory->used);
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlMemory_v2_t parts;
    DEVICE(device);
    CHECK(read_memory(device, &parts));
    *memory = (nvmlMemory_t){parts.total, parts.free, parts.used + parts.reserved};
    return NVML_SUCCESS;
}

typedef struct {
    uint64_t since, value; /* on the monotonic clock, in microseconds */
} Change;

typedef struct {
    uint64_t since, millijoules, milliwatts;
} Meter;

static nvmlReturn_t read_energy(unsigned gpu, unsigned long long *millijoules) {
    unsigned found;
    const Meter *meter = list("meter", gpu, 0, sizeof *meter, &found);
    if (!found) return NVML_ERROR_NOT_SUPPORTED;
    uint64_t elapsed = microseconds(CLOCK_MONOTONIC) - meter->since;
    *millijoules = meter->millijoules + meter->milliwatts * elapsed / 1000000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    DEVICE(device);
    return read_energy(device->gpu, energy);
}

/* The buffer holds power for 2.4 s in steps of 20 ms, and utilisation in 72 steps of 1/6 s. */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type,
                                  unsigned long long last_seen, nvmlValueType_t *value_type,
                                  unsigned *count, nvmlSample_t *samples) {
    DEVICE(device);
    int is_power = type == NVML_TOTAL_POWER_SAMPLES;
    if (!is_power) NOT_UNDER_MIG(device);
    unsigned changes, depth = is_power ? 120 : 72, written = 0;
    uint64_t step = is_power ? 20000 : 166667;
    const Change *history = list("history", device->gpu, type, sizeof *history, &changes);
    if (!changes) return NVML_ERROR_NOT_SUPPORTED;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples) return *count = depth, NVML_SUCCESS;
    uint64_t now = microseconds(CLOCK_MONOTONIC), to_wall = microseconds(CLOCK_REALTIME) - now;
    for (unsigned age = depth, current = 0; age-- && written < *count;) {
        uint64_t at = (now / step - age) * step;
        if (at > now || at < history[0].since || at + to_wall <= last_seen) continue;
        while (current + 1 < changes && history[current + 1].since <= at) current++;
        /* The half of the union that the type does not name is not cleared. */
        samples[written] = (nvmlSample_t){at + to_wall, {.ullVal = ~0ull}};
        samples[written++].sampleValue.uiVal = history[current].value;
    }
    *count = written;
    return written ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

/* A field's tag is 1 more than its value type, or FIELD_ERROR more than its error. */
enum { FIELD_ERROR = 100 };
enum { FIELD_COUNT = DRIVER < 535 ? 161 : DRIVER < 575 ? 197 : DRIVER < 580 ? 274 : NVML_FI_MAX };

static nvmlReturn_t read_field(unsigned gpu, nvmlFieldValue_t *field) {
    if (field->fieldId >= FIELD_COUNT) return NVML_ERROR_INVALID_ARGUMENT;
    Entry *entry = find("field", gpu, field->fieldId, field->scopeId);
    field->timestamp = microseconds(CLOCK_REALTIME);
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    if (entry && entry->tag >= FIELD_ERROR) return entry->tag - FIELD_ERROR;
    if (field->fieldId == NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION)
        return read_energy(gpu, &field->value.ullVal);
    if (field->fieldId == NVML_FI_DEV_POWER_INSTANT) entry = find("power_mw", gpu, 0, 0);
    if (!entry) return NVML_ERROR_NOT_SUPPORTED;
    field->valueType = entry->tag - 1;
    field->value.ullVal = entry->value;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    DEVICE(device);
    for (int i = 0; i < count; i++) fields[i].nvmlReturn = read_field(device->gpu, &fields[i]);
    return NVML_SUCCESS;
}

/* The older calls below give what the fields give. */
#define FROM_FIELD(device, id, scope, out)                       \
    do {                                                         \
        Entry *entry_ = find("field", (device)->gpu, id, scope); \
        if (!entry_) return NVML_ERROR_NOT_SUPPORTED;            \
        *(out) = entry_->value;                                  \
    } while (0)

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t span, unsigned long long *count) {
    DEVICE(device);
    FROM_FIELD(device, NVML_FI_DEV_ECC_SBE_VOL_TOTAL + kind + 2 * span, 0, count);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *up) {
    DEVICE(device);
    FROM_FIELD(device, NVML_FI_DEV_NVLINK_GET_STATE, link, up);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link,
                                             nvmlNvLinkErrorCounter_t kind,
                                             unsigned long long *count) {
    DEVICE(device);
    FROM_FIELD(device, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY + kind, link, count);
    return NVML_SUCCESS;
}

/* The driver samples for 20 ms before it answers. */
nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t direction,
                                         unsigned *kilobytes) {
    DEVICE(device);
    usleep(20000);
    *kilobytes = 1000;
    return NVML_SUCCESS;
}

#if DRIVER > 470
VALUE(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "throttle_bits")

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    DEVICE(device);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return read_memory(device, memory);
}

#if DRIVER > 535
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
    DEVICE(device);
    if (reading->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    READ(device, "temperature", reading->sensorType, &reading->temperature);
    return NVML_SUCCESS;
}
#endif

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t *licences) {
    DEVICE(device);
    Entry *entry = find("vgpu_licensed", device->gpu, 0, 0);
    licences->isGridLicenseSupported = licences->licensableFeaturesCount = entry != NULL;
    if (entry) licences->gridLicensableFeatures[0].featureState = entry->value;
    return NVML_SUCCESS;
}
#endif
