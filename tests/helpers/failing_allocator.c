/* .ci/stress links the kernels' allocations to these, so that tests can count them and fail one. */

#include <stdatomic.h>
#include <stdlib.h>

atomic_long live_blocks;
/* Each allocation decrements this, and the one that makes it zero fails. */
atomic_long countdown;

static int should_fail(void) { return atomic_fetch_sub(&countdown, 1) == 1; }

static void *count_block(void *block) {
    live_blocks += block != NULL;
    return block;
}

void *__wrap_malloc(size_t size) { return should_fail() ? NULL : count_block(malloc(size)); }

void *__wrap_calloc(size_t count, size_t size) {
    return should_fail() ? NULL : count_block(calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size) {
    if (block == NULL)
        return __wrap_malloc(size);
    return should_fail() ? NULL : realloc(block, size);
}

void __wrap_free(void *block) {
    live_blocks -= block != NULL;
    free(block);
}
