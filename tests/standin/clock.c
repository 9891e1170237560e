/* Preloaded into a process, this shifts its wall clock by the stand-in's "clock_shift" seconds. */
#include <sys/syscall.h>
#include <time.h>

#include "state.h"

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    Entry *shift = state && clock == CLOCK_REALTIME ? find("clock_shift", NODE, 0, 0) : NULL;
    if (shift) now->tv_sec += (int64_t)shift->value;
    return result;
}
