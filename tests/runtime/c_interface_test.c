/* Uses the model of test_c_interface.py as a C program would: twice(x) and, if `ok`, x repeated until it is 8 times
 * as long. Exits with 0, or prints the line that failed. */
#include "tenon.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { LENGTH = 500 };

static _Alignas(TENON_WEIGHTS_ALIGNMENT) char weights[4096];
static size_t weights_size;

/* The linker sends the runtime's allocations through here. */
static _Thread_local int allocations;
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    allocations++;
    return __real_posix_memalign(memory, alignment, bytes);
}

static void *use_model(void *workers) {
    tenon_options options = {.struct_size = sizeof options, .threads = 3, .workers = workers};
    tenon_context *context;
    EXPECT(model_create(weights, weights_size, &options, &context) == TENON_OK);

    int64_t x[LENGTH], twice[LENGTH];
    for (int i = 0; i < LENGTH; i++) x[i] = i;
    uint8_t no = 0;
    tenon_tensor inputs[2] = {{.data = x, .dtype = TENON_INT64, .rank = 1, .shape = {LENGTH}},
                              {.flags = TENON_TENSOR_DEFAULT}};
    tenon_tensor outputs[2] = {{.data = twice, .capacity = sizeof twice}, {0}};

    EXPECT(model_output_shapes(context, inputs, 2, outputs, 2) == TENON_OK);
    EXPECT(outputs[0].shape[0] == LENGTH && outputs[1].shape[0] == -1 && outputs[1].dtype == TENON_INT64);

    for (int repeat = 0; repeat < 30; repeat++) {
        inputs[1] = (tenon_tensor){.data = &no, .dtype = TENON_BOOL};
        EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_ERROR_RUN);
        EXPECT(strstr(model_last_error(context), "not ok") && !outputs[1].data);

        inputs[1] = (tenon_tensor){.flags = TENON_TENSOR_DEFAULT};
        EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_OK && !*model_last_error(context));
        EXPECT(outputs[0].data == twice && twice[LENGTH - 1] == 2 * (LENGTH - 1));
        EXPECT(outputs[1].flags == TENON_TENSOR_BORROWED && outputs[1].shape[0] == 8 * LENGTH);
        EXPECT(((int64_t *)outputs[1].data)[7 * LENGTH + 3] == 3);
        EXPECT(repeat == 0 ? allocations > 0 : allocations == 0);
        allocations = 0;
    }

    /* A borrowed output comes back as an input, which makes the first output too large for its memory. */
    inputs[0] = outputs[1];
    EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_ERROR_CAPACITY && outputs[0].shape[0] == 8 * LENGTH);
    outputs[0] = (tenon_tensor){0};
    EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_OK);
    for (int i = 0; i < 64 * LENGTH; i++) EXPECT(((int64_t *)outputs[1].data)[i] == i % LENGTH);

    EXPECT(model_run(context, inputs, 1, outputs, 2) == TENON_ERROR_ARGUMENT);
    inputs[0] = (tenon_tensor){.data = x, .dtype = TENON_FLOAT32, .rank = 1, .shape = {1}};
    EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_ERROR_INPUT);
    EXPECT(!strcmp(model_last_error(context), "input 'x' has dtype float32, expected int64"));
    inputs[0] = (tenon_tensor){.dtype = TENON_INT64, .rank = 1, .shape = {1}};
    EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_ERROR_INPUT);
    inputs[0].shape[0] = 0;
    EXPECT(model_run(context, inputs, 2, outputs, 2) == TENON_OK && outputs[1].shape[0] == 0);
    model_destroy(context);
    return NULL;
}

/* Sizes that rise and fall, in the caller's memory. Those that do not fit fail, and leave the context working. */
static void use_arena(void) {
    enum { ARENA_BYTES = 64 * 1024 };
    tenon_options options = {.struct_size = sizeof options, .arena = malloc(ARENA_BYTES), .arena_bytes = ARENA_BYTES};
    tenon_context *context;
    allocations = 0;
    EXPECT(model_create(weights, weights_size, &options, &context) == TENON_OK && model_thread_count(context) == 1);
    static int64_t x[4 * LENGTH];
    for (int i = 0; i < 4 * LENGTH; i++) x[i] = i;
    for (int step = 1; step < 200; step++) {
        int64_t length = step % 10 ? step * 37 % 100 + 1 : 4 * LENGTH;
        tenon_tensor inputs[2] = {{.data = x, .dtype = TENON_INT64, .rank = 1, .shape = {length}},
                                  {.flags = TENON_TENSOR_DEFAULT}};
        tenon_tensor outputs[2] = {{0}, {0}};
        EXPECT(model_run(context, inputs, 2, outputs, 2) == (step % 10 ? TENON_OK : TENON_ERROR_MEMORY));
        for (int i = 0; step % 10 && i < 8 * length; i++) EXPECT(((int64_t *)outputs[1].data)[i] == i % length);
    }
    EXPECT(allocations == 0);
    model_destroy(context);
    free(options.arena);
}

int main(void) {
    weights_size = fread(weights, 1, sizeof weights, stdin);
    EXPECT(model_abi_version() == TENON_ABI_VERSION && model_input_count() == 2 && !model_output_info(2));
    EXPECT(!strcmp(model_input_info(0)->dim_names[0], "n") && model_input_info(1)->optional);

    tenon_context *context;
    EXPECT(model_create(weights, weights_size - 1, NULL, &context) == TENON_ERROR_WEIGHTS && !context);
    struct {
        tenon_options known;
        uint64_t newer;
    } options = {{.struct_size = sizeof options}, 1};
    EXPECT(model_create(weights, weights_size, &options.known, &context) == TENON_ERROR_ARGUMENT);
    options.newer = 0;
    EXPECT(model_create(weights, weights_size, &options.known, &context) == TENON_OK);
    EXPECT(model_thread_count(context) >= 1);
    model_destroy(context);

    use_model(NULL);
    use_arena();
    tenon_workers *workers = model_workers_create();
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) EXPECT(!pthread_create(&threads[i], NULL, use_model, workers));
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    workers->destroy(workers);
    return 0;
}
