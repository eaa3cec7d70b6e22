/* An export whose weights are derived on loading. It reads the weights, and counts the live copies of what they give. */
#define _GNU_SOURCE
#include "model.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(1)))

enum { SIZE = 48 * 8 * 8, THREADS = 4, SLOTS = 16 };

static _Alignas(TENON_WEIGHTS_ALIGNMENT) char weights[2][MODEL_WEIGHTS_BYTES];
static char arena[MODEL_ARENA_BYTES];
static float image[SIZE], expected[SIZE];
static void *_Atomic live[SLOTS];
static atomic_int allocations, refuses;

int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    allocations++;
    if (bytes < DERIVED_BYTES) return __real_posix_memalign(memory, alignment, bytes);
    if (refuses || __real_posix_memalign(memory, alignment, bytes)) return 1;
    for (int i = 0; !atomic_compare_exchange_strong(&live[i], &(void *){NULL}, *memory);) i++;
    return 0;
}

void __real_free(void *memory);
void __wrap_free(void *memory) {
    for (int i = 0; i < SLOTS; i++) atomic_compare_exchange_strong(&live[i], &(void *){memory}, NULL);
    __real_free(memory);
}

static int copies(void) {
    int count = 0;
    for (int i = 0; i < SLOTS; i++) count += live[i] != NULL;
    return count;
}

static tenon_status try_create(int which, size_t arena_bytes, tenon_context **context) {
    tenon_options options = {.struct_size = sizeof options, .threads = 1, .arena_bytes = arena_bytes};
    options.arena = arena_bytes ? arena : NULL;
    return model_create(weights[which], MODEL_WEIGHTS_BYTES, &options, context);
}

static tenon_context *create(int which, size_t arena_bytes) {
    tenon_context *context;
    EXPECT(try_create(which, arena_bytes, &context) == TENON_OK);
    return context;
}

static void run(tenon_context *context, float *result) {
    tenon_tensor input = {.data = image, .dtype = TENON_FLOAT32, .rank = 4, .shape = {1, 48, 8, 8}};
    tenon_tensor output = {.data = result, .capacity = sizeof expected};
    EXPECT(model_run(context, &input, 1, &output, 1) == TENON_OK);
}

static void check_and_destroy(tenon_context *context) {
    float result[SIZE];
    run(context, result);
    EXPECT(!memcmp(result, expected, sizeof result));
    model_destroy(context);
}

static void *come_and_go(void *unused) {
    for (int n = 0; n < 50; n++) check_and_destroy(create(0, 0));
    return unused;
}

int main(void) {
    EXPECT(fread(weights[0], 1, MODEL_WEIGHTS_BYTES, stdin) == MODEL_WEIGHTS_BYTES);
    memcpy(weights[1], weights[0], MODEL_WEIGHTS_BYTES);
    for (int i = 0; i < SIZE; i++) image[i] = (float)(i % 7 - 3);

    tenon_context *alone = create(0, sizeof arena), *refused;
    run(alone, expected);
    EXPECT(allocations == 0);
    fwrite(expected, 1, sizeof expected, stdout), fflush(stdout);
    model_destroy(alone);
    EXPECT(try_create(0, DERIVED_BYTES, &refused) == TENON_ERROR_MEMORY && !refused);

    tenon_context *first = create(0, 0), *second = create(0, 0), *other = create(1, 0);
    tenon_context *sharing = create(0, sizeof arena - DERIVED_BYTES);
    tenon_memory_info info = {.struct_size = sizeof info};
    EXPECT(model_memory_stats(first, &info) == TENON_OK && info.derived_bytes == DERIVED_BYTES && copies() == 2);
    check_and_destroy(first), check_and_destroy(other), check_and_destroy(second);
    EXPECT(copies() == 1);
    check_and_destroy(sharing);
    EXPECT(copies() == 0);

    refuses = 1;
    EXPECT(try_create(0, 0, &refused) == TENON_ERROR_MEMORY && !refused);
    refuses = 0;

    /* Some of these forks find another thread in the middle of deriving. */
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) EXPECT(!pthread_create(&threads[i], NULL, come_and_go, NULL));
    for (int n = 0, status; n < 20; n++) {
        pid_t child = fork();
        if (!child) alarm(30), check_and_destroy(create(0, 0)), _exit(0);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    EXPECT(copies() == 0);
    return 0;
}
