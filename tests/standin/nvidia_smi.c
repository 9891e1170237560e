/* What the real nvidia-smi 535 needs beyond nvml.h: a table of private functions, whose first
 * word is its size. It gets the compute processes and the enforced power limit that way. */

enum { TABLE_SLOTS = 300, POWER_LIMIT = 108, LIST_COMPUTE_PROCESSES = 213 };

typedef struct {
    unsigned pid;
    unsigned long long memory;
    char name[4096];
    unsigned gpu_instance, compute_instance;
    unsigned long long protected_memory;
} NamedProcess;

static nvmlReturn_t not_supported(void) { return NVML_ERROR_NOT_SUPPORTED; }

static nvmlReturn_t list_named(nvmlDevice_t device, unsigned *count, NamedProcess *out) {
    DEVICE(device);
    unsigned total, room = *count;
    const nvmlProcessInfo_t *all = list("processes", device->gpu, COMPUTE, sizeof *all, &total);
    *count = total;
    if (total > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < total; i++) {
        out[i] = (NamedProcess){all[i].pid, all[i].usedGpuMemory};
        nvmlSystemGetProcessName(all[i].pid, out[i].name, sizeof out[i].name);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInternalGetExportTable(const void **out, const void *id) {
    static void *table[TABLE_SLOTS];
    for (unsigned slot = 1; slot < TABLE_SLOTS; slot++) table[slot] = not_supported;
    table[0] = (void *)sizeof table;
    table[LIST_COMPUTE_PROCESSES] = list_named;
    table[POWER_LIMIT] = nvmlDeviceGetEnforcedPowerLimit;
    *out = table;
    return NVML_SUCCESS;
}
