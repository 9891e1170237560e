/* XID events. A set gets those that come after a GPU was registered with it. */

struct nvmlEventSet_st {
    volatile int watches[MAX_GPUS];
    unsigned delivered[MAX_GPUS];
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(NODE);
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    DEVICE(device);
    if (device->mig || types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    list("xids", device->gpu, 0, sizeof(uint64_t), &set->delivered[device->gpu]);
    __sync_synchronize();
    set->watches[device->gpu] = 1;
    return NVML_SUCCESS;
}

/* The driver's wait costs nothing, so this one sleeps on a futex that the test wakes. */
#include <linux/futex.h>
#include <sys/syscall.h>

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    ENTER(NODE);
    Entry *bell = find("events", NODE, 0, 0);
    for (int waited = 0;; waited = 1) {
        uint32_t rung = bell->value;
        for (unsigned gpu = 0, total; gpu < MAX_GPUS; gpu++) {
            if (!set->watches[gpu]) continue;
            const uint64_t *xids = list("xids", gpu, 0, sizeof *xids, &total);
            if (set->delivered[gpu] >= total) continue;
            uint64_t xid = xids[set->delivered[gpu]++]; /* above it, 1 more than its MIG instance */
            *event = (nvmlEventData_t){&handles[gpu][0], nvmlEventTypeXidCriticalError,
                                       (unsigned)xid, (xid >> 32) - 1, ~0u};
            return NVML_SUCCESS;
        }
        if (waited) return NVML_ERROR_TIMEOUT;
        struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000};
        syscall(SYS_futex, &bell->value, FUTEX_WAIT, rung, &limit, NULL, 0);
    }
}
