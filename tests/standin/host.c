/* Preloaded into a process, this makes chosen calls to the C library hang or fail, as a dead NFS
 * server, a wedged kernel lock or an exhausted limit does. tests/standin/libc.py sets the rules. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "state.h"

enum { HANG = 1000 };

typedef struct {
    char call[24], prefix[224];
    uint64_t fault;
} Rule;

static uint64_t rule_for(const char *call, const char *subject) {
    unsigned count;
    const Rule *rules = state ? list("libc_rules", NODE, 0, sizeof *rules, &count) : NULL;
    for (unsigned i = 0; rules && i < count; i++)
        if (!strcmp(rules[i].call, call) && !strncmp(rules[i].prefix, subject, strlen(rules[i].prefix)))
            return rules[i].fault;
    return 0;
}

/* Waits while the call is to hang. Returns the error that it is to fail with, or 0. */
static int strike(const char *call, const char *subject) {
    uint64_t fault;
    while ((fault = rule_for(call, subject)) == HANG) usleep(20000);
    return fault;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define WRAP(type, name, failure, call, subject, parameters, ...) \
    type name parameters {                                        \
        static __typeof__(&name) real;                            \
        if (!real) real = REAL(name);                             \
        int error = strike(call, subject);                        \
        return error ? (errno = error, failure) : real(__VA_ARGS__); \
    }

WRAP(DIR *, opendir, NULL, "file", path, (const char *path), path)
WRAP(int, access, -1, "file", path, (const char *path, int mode), path, mode)
WRAP(int, stat64, -1, "file", path, (const char *path, struct stat64 *out), path, out)
WRAP(ssize_t, readlink, -1, "file", path, (const char *path, char *out, size_t room), path, out, room)
WRAP(int, memfd_create, -1, "memfd_create", "", (const char *name, unsigned flags), name, flags)

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int), error = strike("file", path);
    va_end(rest);
    return error ? (errno = error, -1) : openat(AT_FDCWD, path, flags, mode);
}

ssize_t read(int fd, void *out, size_t room) {
    static __typeof__(&read) real;
    char link[32], path[224] = "";
    if (!real) real = REAL(read);
    if (!rule_for("has read rule", "")) return real(fd, out, room);
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    int error = readlinkat(AT_FDCWD, link, path, sizeof path - 1) > 0 ? strike("read", path) : 0;
    return error ? (errno = error, -1) : real(fd, out, room);
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *text, size_t room, struct passwd **found) {
    char subject[16];
    snprintf(subject, sizeof subject, "%u.", uid);
    int error = strike("user", subject);
    *found = NULL;
    return error ? error : REAL(getpwuid_r)(uid, entry, text, room, found);
}

/* /proc/self/task has two links, and one more for each thread. */
int pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *argument) {
    struct stat tasks;
    uint64_t most = rule_for("threads", "");
    if (most && !fstatat(AT_FDCWD, "/proc/self/task", &tasks, 0) && tasks.st_nlink - 2 >= most) return EAGAIN;
    return REAL(pthread_create)(thread, options, run, argument);
}

void *__libc_malloc(size_t size);

void *malloc(size_t size) {
    uint64_t most = size > 4096 ? rule_for("malloc", "") : 0;
    return most && size > most ? (errno = ENOMEM, NULL) : __libc_malloc(size);
}
