/* Gives the answers that `make hardware` recorded. replay.py writes the tables and the symbols. */
#include <stdint.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, FIELD_BYTES = 40, FIELD_STATUS = 28, ARGUMENTS = 6 };

typedef struct {
    uint64_t mask, number;
    const char *before, *after;
    unsigned before_size, after_size;
} Argument;

typedef struct {
    int status, is_used;
    Argument arguments[ARGUMENTS];
} Answer;

typedef struct {
    uint64_t handle;
    const char *entry;
} Field;

/* With `once`, each answer is given a single time, in the recorded order. */
static int replay(Answer *answers, unsigned count, int once, const uint64_t *given) {
    for (Answer *answer = answers; answer < answers + count; answer++) {
        int fits = !answer->is_used;
        for (unsigned i = 0; i < ARGUMENTS && fits; i++) {
            Argument *a = &answer->arguments[i];
            fits = (given[i] & a->mask) == a->number &&
                   (!a->before_size || !memcmp((void *)given[i], a->before, a->before_size));
        }
        if (!fits) continue;
        for (unsigned i = 0; i < ARGUMENTS; i++)
            if (answer->arguments[i].after_size)
                memcpy((void *)given[i], answer->arguments[i].after, answer->arguments[i].after_size);
        answer->is_used = once;
        return answer->status;
    }
    return NOT_SUPPORTED;
}

static int replay_fields(const Field *fields, uint64_t handle, int count, char *entries) {
    for (char *entry = entries; entry < entries + count * FIELD_BYTES; entry += FIELD_BYTES) {
        entry[FIELD_STATUS] = NOT_SUPPORTED;
        for (const Field *field = fields; field->entry; field++)
            if (field->handle == handle && !memcmp(field->entry, entry, 8))
                memcpy(entry, field->entry, FIELD_BYTES);
    }
    return 0;
}

const char *nvmlErrorString(int status) { return "recorded error"; }
