/* Describing the model, and making and ending contexts. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

/* As in the interpreter, so that both draw the same numbers. */
#define KEYS_BETWEEN_SEEDS 0x9e3779b97f4a7c15u

int32_t TENON_NAME(abi_version)(void) { return TENON_ABI_VERSION; }

const char *TENON_NAME(missing_cpu_feature)(int32_t index) { return tn_cpu_missing(tn_model.cpu_features, index); }

int32_t TENON_NAME(input_count)(void) { return tn_model.input_count; }

int32_t TENON_NAME(output_count)(void) { return tn_model.output_count; }

const tenon_tensor_info *TENON_NAME(input_info)(int32_t index) {
    return index >= 0 && index < tn_model.input_count ? &tn_model.inputs[index].info : NULL;
}

const tenon_tensor_info *TENON_NAME(output_info)(int32_t index) {
    return index >= 0 && index < tn_model.output_count ? &tn_model.outputs[index].info : NULL;
}

int32_t TENON_NAME(thread_count)(const tenon_context *context) { return context ? context->threads : 0; }

tenon_status TENON_NAME(memory_stats)(const tenon_context *context, tenon_memory_info *info) {
    if (!context || !info || info->struct_size < sizeof info->struct_size) return TENON_ERROR_ARGUMENT;
    const tn_memory *memory = &context->memory;
    tenon_memory_info known = {
        .struct_size = info->struct_size,
        .arena_bytes = (uint64_t)memory->arena.bytes,
        .scratch_bytes = (uint64_t)memory->scratch.bytes,
        .bytes_in_use = (uint64_t)memory->held,
        .peak_bytes = (uint64_t)memory->peak,
        .system_allocations = (uint64_t)memory->allocations,
    };
    memcpy(info, &known, info->struct_size < sizeof known ? (size_t)info->struct_size : sizeof known);
    return TENON_OK;
}

tenon_status TENON_NAME(record_launches)(tenon_context *context, int64_t *log, size_t capacity) {
    if (!context || (log && !capacity)) return TENON_ERROR_ARGUMENT;
    context->log = log;
    context->log_capacity = capacity;
    if (log) log[0] = 1;
    return TENON_OK;
}

/* An older caller's struct is shorter, and its missing fields default. A newer caller's extra fields must be unused. */
static bool read_options(const tenon_options *given, tenon_options *options) {
    memset(options, 0, sizeof *options);
    if (!given) return true;
    if (given->struct_size < sizeof given->struct_size) return false;
    memcpy(options, given, given->struct_size < sizeof *options ? given->struct_size : sizeof *options);
    for (size_t i = sizeof *options; i < given->struct_size; i++) {
        if (((const char *)given)[i]) return false;
    }
    return options->threads >= 0;
}

static bool weights_fit(const void *weights, size_t size) {
    if (!weights || (uintptr_t)weights % TENON_WEIGHTS_ALIGNMENT || size < tn_model.weights_bytes) return false;
    return memcmp(weights, tn_model.weights_header, TN_WEIGHTS_HEADER_BYTES) == 0;
}

static bool allocate_state(tenon_context *context) {
    /* One spare slot, since calloc may give NULL for none. */
    context->dims = calloc(tn_model.dim_count + 1, sizeof *context->dims);
    context->buffers = calloc(tn_model.buffer_count + 1, sizeof *context->buffers);
    if (!context->dims || !context->buffers) return false;
    for (uint32_t i = 0; i < tn_model.dim_count; i++) context->dims[i] = tn_model.first_dims[i];
    for (uint32_t i = 0; i < tn_model.weight_count; i++) {
        tn_placement weight = tn_model.weights[i];
        context->buffers[weight.buffer] = (void *)(context->weights + context->dims[weight.offset]);
    }
    return true;
}

tenon_status TENON_NAME(create)(const void *weights, size_t weights_size, const tenon_options *given,
                                tenon_context **result) {
    if (!result) return TENON_ERROR_ARGUMENT;
    *result = NULL;
    tenon_options options;
    if (!read_options(given, &options)) return TENON_ERROR_ARGUMENT;
    if (TENON_NAME(missing_cpu_feature)(0)) return TENON_ERROR_CPU;
    if (!weights_fit(weights, weights_size)) return TENON_ERROR_WEIGHTS;

    tenon_context *context = calloc(1, sizeof *context);
    if (!context) return TENON_ERROR_MEMORY;
    context->weights = weights;
    context->threads = options.threads ? (int32_t)tn_min(options.threads, TN_MAX_THREADS) : tn_system_cpus();
    context->next_key = options.seed * KEYS_BETWEEN_SEEDS;
    context->memory.limit = tn_system_memory();
    context->owns_workers = context->threads > 1 && !options.workers;
    context->workers = context->owns_workers ? TENON_NAME(workers_create)() : options.workers;
    if (!allocate_state(context) || (context->owns_workers && !context->workers)) {
        TENON_NAME(destroy)(context);
        return TENON_ERROR_MEMORY;
    }
    *result = context;
    return TENON_OK;
}

void TENON_NAME(destroy)(tenon_context *context) {
    if (!context) return;
    if (context->owns_workers && context->workers) context->workers->destroy(context->workers);
    tn_memory_release(&context->memory);
    free(context->dims);
    free(context->buffers);
    free(context);
}
