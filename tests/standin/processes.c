/* Process lists, their utilisation, and accounting. */

enum { COMPUTE, GRAPHICS, MPS, ACCOUNTING_BUFFER = 4000 };

static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned kind, unsigned *count,
                                   nvmlProcessInfo_t *out) {
    unsigned total, found = 0, instance = 0;
    if (device->mig) READ(device, "gpu_instance", 0, &instance);
    else if (flag("mig_mode", device->gpu) && !flag("privileged", NODE)) return NVML_ERROR_NO_PERMISSION;
    const nvmlProcessInfo_t *all = list("processes", device->gpu, kind, sizeof *all, &total);
    for (unsigned i = 0; i < total; i++) {
        if (device->mig && all[i].gpuInstanceId != instance) continue;
        if (out && found < *count) out[found] = all[i];
        found++;
    }
    int fits = found <= *count;
    *count = found;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

#define PROCESSES(function, kind)                                                         \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *out) { \
        DEVICE(device);                                                                   \
        return list_processes(device, kind, count, out);                                  \
    }

PROCESSES(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE)
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS)
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v2, MPS)

#if DRIVER == 535
/* 535.54 added a member to the entries of _v3, and a later release took it back. */
static nvmlReturn_t list_longer(nvmlDevice_t device, unsigned kind, unsigned *count, char *out) {
    CHECK(list_processes(device, kind, count, (nvmlProcessInfo_t *)out));
    for (unsigned i = *count; i--;) {
        memmove(out + 32 * i, out + 24 * i, 24);
        memset(out + 32 * i + 24, 0, 8);
    }
    return NVML_SUCCESS;
}
#define list_processes(device, kind, count, out) list_longer(device, kind, count, (char *)(out))
#endif
#if DRIVER > 470
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE)
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS)
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS)
#endif

/* Idle processes are left out. A sample without a timestamp is always new; one with a
 * timestamp is garbage that comes back whatever the caller has seen. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *out, unsigned *count,
                                             unsigned long long last_seen) {
    DEVICE(device);
    NOT_UNDER_MIG(device);
    unsigned total;
    uint64_t now = microseconds(CLOCK_REALTIME);
    const nvmlProcessUtilizationSample_t *all = list("samples", device->gpu, 0, sizeof *all, &total);
    if (!total || last_seen >= now) return NVML_ERROR_NOT_FOUND;
    int fits = out && total <= *count;
    *count = total;
    if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < total; i++) {
        out[i] = all[i];
        if (!out[i].timeStamp) out[i].timeStamp = now;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAccountingMode(nvmlDevice_t device, nvmlEnableState_t *mode) {
    DEVICE(device);
    NOT_UNDER_MIG(device);
    READ(device, "accounting_mode", 0, mode);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAccountingBufferSize(nvmlDevice_t device, unsigned *size) {
    DEVICE(device);
    *size = ACCOUNTING_BUFFER;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAccountingPids(nvmlDevice_t device, unsigned *count, unsigned *out) {
    DEVICE(device);
    if (!flag("accounting_mode", device->gpu)) return NVML_ERROR_NOT_SUPPORTED;
    unsigned total;
    const unsigned *pids = list("accounted_pids", device->gpu, 0, sizeof *pids, &total);
    int fits = total <= *count;
    *count = total;
    if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (total) memcpy(out, pids, total * sizeof *pids);
    return NVML_SUCCESS;
}

typedef struct {
    uint64_t pid;
    nvmlAccountingStats_t stats;
} Record;

static int by_pid(const void *pid, const void *record) {
    uint64_t wanted = *(const unsigned *)pid, found = ((const Record *)record)->pid;
    return (wanted > found) - (wanted < found);
}

nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t device, unsigned pid,
                                          nvmlAccountingStats_t *stats) {
    DEVICE(device);
    if (!flag("accounting_mode", device->gpu)) return NVML_ERROR_NOT_SUPPORTED;
    unsigned total;
    const Record *records = list("records", device->gpu, 0, sizeof *records, &total);
    const Record *record = total ? bsearch(&pid, records, total, sizeof *records, by_pid) : NULL;
    if (!record) return NVML_ERROR_NOT_FOUND;
    if (!record->stats.isRunning) count_call("ended record", device->gpu);
    *stats = record->stats;
    return NVML_SUCCESS;
}
