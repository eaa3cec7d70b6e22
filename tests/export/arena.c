/* Two models in one program: `first` in an arena of exactly its stated size, and `second` on the heap.
 * It is valid as C and as C++. It reads an input of `first`, and writes both models' outputs for it. */
#include "first.h"
#include "second.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(1)))

static int allocations;
#ifdef __cplusplus
extern "C" {
#endif
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    allocations++;
    return __real_posix_memalign(memory, alignment, bytes);
}
#ifdef __cplusplus
}
#endif

static float image[3 * 32 * 32], scores[10];
static tenon_tensor input, output;
static tenon_options options;

static void run_first(size_t bytes, int32_t threads, float *memory) {
    char *arena = (char *)malloc(bytes + 1);
    tenon_context *context;
    options.threads = threads;
    options.arena = arena + 1;
    options.arena_bytes = bytes;
    EXPECT(first_create(NULL, 0, &options, &context) == TENON_OK);
    memset(&output, 0, sizeof output);
    output.data = memory;
    output.capacity = memory ? sizeof scores : 0;
    for (int n = 0; n < 3; n++) EXPECT(first_run(context, &input, 1, &output, 1) == TENON_OK);
    fwrite(output.data, 1, sizeof scores, stdout);
    first_destroy(context);
    free(arena);
}

int main(void) {
    EXPECT(fread(image, 1, sizeof image, stdin) == sizeof image);
    input.data = image;
    input.dtype = TENON_FLOAT32;
    input.rank = 4;
    memcpy(input.shape, first_input_info(0)->shape, 4 * sizeof(int64_t));
    options.struct_size = sizeof options;

    run_first(FIRST_ARENA_BYTES, 0, NULL);
    run_first(FIRST_ARENA_BYTES - FIRST_ARENA_BYTES_FOR_OUTPUTS, 1, scores);
    EXPECT(allocations == 0);
    run_first(FIRST_ARENA_BYTES + 2 * FIRST_ARENA_BYTES_PER_THREAD, 3, NULL);

    /* Every smaller arena is refused at one step or the other. */
    options.threads = 1;
    for (size_t bytes = 1; bytes < FIRST_ARENA_BYTES / 2; bytes += 997) {
        tenon_context *context;
        options.arena = malloc(options.arena_bytes = bytes);
        memset(&output, 0, sizeof output);
        tenon_status status = first_create(NULL, 0, &options, &context);
        EXPECT((status ? status : first_run(context, &input, 1, &output, 1)) == TENON_ERROR_MEMORY);
        first_destroy(context);
        free(options.arena);
    }

    tenon_context *context;
    EXPECT(second_create(NULL, 0, NULL, &context) == TENON_OK);
    EXPECT(second_run(context, &input, 1, &output, 1) == TENON_OK);
    fwrite(output.data, 1, sizeof scores, stdout);
    second_destroy(context);
    return 0;
}
