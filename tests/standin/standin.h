/* What every function of the stand-in for libnvidia-ml.so.1 has in common. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "state.h"

enum { MAX_GPUS = 64, MAX_MIG = 8 };
enum { HANG = 1000, HANG_FOR_EVER, CRASH, SLOW }; /* faults beyond NVML's own error codes */

/* `mig` is 0 for a board, else 1 more than the MIG device's position. */
struct nvmlDevice_st {
    unsigned gpu, mig;
};

static struct nvmlDevice_st handles[MAX_GPUS][MAX_MIG + 1];
static unsigned opened, gpu_count, gpu_order[MAX_GPUS];

static inline uint64_t microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

static inline uint64_t flag(const char *name, unsigned gpu) {
    Entry *entry = find(name, gpu, 0, 0);
    return entry ? entry->value : 0;
}

static uint64_t fault_for(const char *function, unsigned gpu) {
    if (!flag("has_faults", NODE)) return 0;
    uint64_t fault = flag(function, gpu);
    if (!fault) fault = flag("*", gpu);
    if (!fault) fault = flag(function, NODE);
    return fault ? fault : flag("*", NODE);
}

static nvmlReturn_t act_out(const char *function, unsigned gpu) {
    uint64_t fault;
    while ((fault = fault_for(function, gpu)) == HANG) usleep(5000);
    while (fault == HANG_FOR_EVER) pause();
    if (fault == CRASH) raise(SIGSEGV);
    if (fault >= SLOW) usleep((fault - SLOW) * 1000);
    return fault < HANG ? fault : NVML_SUCCESS;
}

/* With "one_lock" the threads of a process take turns, as they do in NVIDIA's library, and one
 * that hangs blocks the rest. */
static nvmlReturn_t enter(const char *function, unsigned gpu) {
    static volatile unsigned tickets, turn;
    count_call(function, gpu);
    uint64_t price = flag("call_us", NODE); /* a real call waits for the GPU's firmware */
    if (price) usleep(strstr(function, "RunningProcesses") ? flag("list_us", NODE) : price);
    if (!flag("one_lock", NODE)) return act_out(function, gpu);
    for (unsigned ticket = __sync_fetch_and_add(&tickets, 1); turn != ticket;) usleep(2000);
    nvmlReturn_t status = act_out(function, gpu);
    __sync_fetch_and_add(&turn, 1);
    return status;
}

#define CHECK(call)                    \
    do {                               \
        nvmlReturn_t status_ = (call); \
        if (status_) return status_;   \
    } while (0)

#define ENTER(gpu)                                    \
    do {                                              \
        if (!opened) return NVML_ERROR_UNINITIALIZED; \
        CHECK(enter(__func__, gpu));                  \
    } while (0)

#define DEVICE(device)                                                 \
    do {                                                               \
        if (!(device)) return NVML_ERROR_INVALID_ARGUMENT;             \
        ENTER((device)->gpu);                                          \
        if (flag("removed", (device)->gpu)) return NVML_ERROR_GPU_IS_LOST; \
    } while (0)

#define NOT_UNDER_MIG(device) \
    if (flag("mig_mode", (device)->gpu)) return NVML_ERROR_NOT_SUPPORTED

/* Reads one of the device's values into *out. One that is unset is not supported. */
#define READ(device, name, selector, out)                                    \
    do {                                                                     \
        Entry *entry_ = find(name, (device)->gpu, (device)->mig, selector);  \
        if (!entry_) return NVML_ERROR_NOT_SUPPORTED;                        \
        *(out) = entry_->value;                                              \
    } while (0)

static nvmlReturn_t copy_text(const char *name, unsigned gpu, unsigned mig, char *out, unsigned room) {
    unsigned length;
    const char *text = list(name, gpu, mig, 1, &length);
    if (!text) return NVML_ERROR_NOT_SUPPORTED;
    if (length >= room) return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(out, text, length);
    out[length] = 0;
    return NVML_SUCCESS;
}
