/* The file that the stand-in shares with the test that drives it. state.py is the other side.
 *
 * It holds two hash tables and an arena. The test writes the first table and the arena; the
 * library counts its calls in the second. A list or a text is written to the arena first and
 * then published by one aligned store of its offset, so neither side ever takes a lock, and a
 * process that is killed or stopped blocks nobody.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOTS = 1 << 15, ARENA_BYTES = 1 << 25, NODE = 255 };

typedef struct {
    volatile uint64_t key, tag, value; /* a tag of 0 means unset */
} Entry;

typedef struct {
    Entry values[SLOTS], calls[SLOTS];
    unsigned char arena[ARENA_BYTES];
} State;

static State *state;

__attribute__((constructor)) static void map_state(void) {
    const char *path = getenv("NVML_STANDIN_STATE");
    int fd = path ? open(path, O_RDWR) : -1;
    if (fd < 0) abort();
    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

/* FNV-1a over a name, a GPU and two numbers whose meaning depends on the name. */
static inline uint64_t key_of(const char *name, uint64_t gpu, uint64_t a, uint64_t b) {
    const uint64_t prime = 1099511628211u;
    uint64_t hash = 14695981039346656037u;
    for (; *name; name++) hash = (hash ^ (unsigned char)*name) * prime;
    hash = (((hash ^ gpu) * prime ^ a) * prime ^ b) * prime;
    return (hash ^ hash >> 32) | 1ull << 63;
}

static inline Entry *find(const char *name, uint64_t gpu, uint64_t a, uint64_t b) {
    uint64_t key = key_of(name, gpu, a, b);
    for (uint64_t at = key; state->values[at % SLOTS].key; at++) {
        Entry *entry = &state->values[at % SLOTS];
        if (entry->key == key) return entry->tag ? entry : NULL;
    }
    return NULL;
}

/* Returns a published list and its length in items; NULL if it is unset. */
static inline const void *list(const char *name, uint64_t gpu, uint64_t a, size_t item, unsigned *count) {
    Entry *entry = find(name, gpu, a, 0);
    *count = 0;
    if (!entry) return NULL;
    const uint64_t *block = (const uint64_t *)(state->arena + entry->value);
    *count = block[0] / item;
    return block + 1;
}

static inline void count_call(const char *function, uint64_t gpu) {
    uint64_t key = key_of(function, gpu, 0, 0);
    for (uint64_t at = key;; at++) {
        Entry *entry = &state->calls[at % SLOTS];
        uint64_t owner = __sync_val_compare_and_swap(&entry->key, 0, key);
        if (owner == 0 || owner == key) {
            __sync_fetch_and_add(&entry->value, 1);
            return;
        }
    }
}
