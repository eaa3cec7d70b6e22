/* Describing the model, and making and ending contexts. */
#include "internal.h"

/* As in the interpreter, so that both draw the same numbers. */
#define KEYS_BETWEEN_SEEDS 0x9e3779b97f4a7c15u

int32_t TENON_NAME(abi_version)(void) { return TENON_ABI_VERSION; }

const char *TENON_NAME(missing_cpu_feature)(int32_t index) {
    return tn_cpu_missing(tn_model.levels[0].cpu_features, index);
}

static int32_t best_level(void) {
    int32_t level = (int32_t)tn_model.level_count - 1;
    while (level >= 0 && tn_cpu_missing(tn_model.levels[level].cpu_features, 0)) level--;
    return level;
}

const char *TENON_NAME(cpu_level)(void) {
    int32_t level = best_level();
    return level < 0 ? NULL : tn_model.levels[level].name;
}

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
    const tn_memory *memory = tn_working_memory(context);
    const tn_counts counts = memory->counts;
    tenon_memory_info known = {
        .struct_size = info->struct_size,
        .arena_bytes = (uint64_t)memory->arena.bytes,
        .scratch_bytes = (uint64_t)memory->scratch.bytes,
        .bytes_in_use = (uint64_t)memory->held,
        .peak_bytes = (uint64_t)memory->peak,
        .system_allocations = (uint64_t)memory->allocations,
        .get_requests = (uint64_t)counts.gets,
        .put_count = (uint64_t)counts.puts,
        .evicted_count = (uint64_t)counts.evictions,
        .unsatisfied_count = (uint64_t)counts.misses,
        .pool_cap = (uint64_t)memory->cap,
        .eviction_rate = (double)counts.evictions / (double)tn_max(counts.puts, 1),
        .unsatisfied_rate = (double)counts.misses / (double)tn_max(counts.gets, 1),
        .derived_bytes = (uint64_t)tn_model.derived_bytes,
    };
    __builtin_memcpy(info, &known, info->struct_size < sizeof known ? (size_t)info->struct_size : sizeof known);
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
    __builtin_memset(options, 0, sizeof *options);
    if (!given) return true;
    if (given->struct_size < sizeof given->struct_size) return false;
    __builtin_memcpy(options, given, given->struct_size < sizeof *options ? given->struct_size : sizeof *options);
    for (size_t i = sizeof *options; i < given->struct_size; i++) {
        if (((const char *)given)[i]) return false;
    }
    return options->threads >= 0 && (options->arena || !options->arena_bytes);
}

static bool weights_fit(const void *weights, size_t size) {
    if (!weights || (uintptr_t)weights % TENON_WEIGHTS_ALIGNMENT || size < tn_model.weights_bytes) return false;
    for (int i = 0; i < TN_WEIGHTS_HEADER_BYTES; i++) {
        if (((const char *)weights)[i] != tn_model.weights_header[i]) return false;
    }
    return true;
}

_Static_assert(sizeof(tenon_context) <= TN_CONTEXT_BYTES, "the stated arena would be too small");

/* A context is followed by its slots. */
static size_t state_bytes(void) {
    return tn_aligned(TN_CONTEXT_BYTES + tn_model.dim_count * sizeof(int64_t) + tn_model.buffer_count * sizeof(void *));
}

static tenon_context *allocate_context(const tenon_options *options) {
    size_t skipped = -(uintptr_t)options->arena % TN_ALIGNMENT, own = state_bytes();
    size_t given = options->arena_bytes < PTRDIFF_MAX / 2 ? (size_t)options->arena_bytes : PTRDIFF_MAX / 2;
    if (options->arena && given < skipped + own) return NULL;
    char *start = options->arena ? (char *)options->arena + skipped : tn_system_allocate(own);
    if (!start) return NULL;

    tenon_context *context = __builtin_memset(start, 0, own);
    context->dims = (int64_t *)(start + TN_CONTEXT_BYTES);
    context->buffers = (void **)(context->dims + tn_model.dim_count);
    context->listener = options->listener, context->listener_data = options->listener_data;
    context->memory.context = context, context->memory.cap = TN_FIRST_CAP;
    context->memory.budget = TN_GPU ? NULL : options->budget;
    context->memory.is_callers = options->arena != NULL;
    if (options->arena) {
        size_t rest = (given - skipped - own) / TN_ALIGNMENT * TN_ALIGNMENT;
        context->memory.limit = (int64_t)rest;
        tn_heap_give(&context->memory.heap, start + own, rest);
    } else {
        context->memory.limit = tn_system_memory();
    }
    return context;
}

static void fill_slots(tenon_context *context) {
    for (uint32_t i = 0; i < tn_model.dim_count; i++) context->dims[i] = tn_model.first_dims[i];
    for (uint32_t i = 0; i < tn_model.weight_count; i++) {
        tn_placement weight = tn_model.weights[i];
        context->buffers[weight.buffer] = (void *)(context->weights + context->dims[weight.offset]);
    }
}

static int32_t count_threads(const tenon_options *options) {
    if (TN_GPU || (!TN_HAS_SYSTEM && !options->workers)) return 1;
    if (options->threads) return (int32_t)tn_min(options->threads, TN_MAX_THREADS);
    return options->arena ? 1 : tn_system_cpus();
}

/* Scratch that grew launch by launch would leave gaps in the caller's memory, which its stated size does not count. */
static bool reserve_scratch(tenon_context *context) {
    tn_memory *memory = &context->memory;
    if (!memory->is_callers) return true;
    int64_t bytes = tn_mul(context, tn_model.scratch_bytes, context->threads);
    return !context->fault && tn_region_reserve(memory, &memory->scratch, bytes);
}

static tenon_status refuse(const tenon_options *options, tenon_status status, const char *reason) {
    if (!reason) reason = TENON_NAME(status_text)(status);
    if (options->error && options->error_capacity) {
        uint64_t length = 0;
        for (; reason[length] && length + 1 < options->error_capacity; length++)
            options->error[length] = reason[length];
        options->error[length] = 0;
    }
    return status;
}

tenon_status TENON_NAME(create)(const void *weights, size_t weights_size, const tenon_options *given,
                                tenon_context **result) {
    if (!result) return TENON_ERROR_ARGUMENT;
    *result = NULL;
    tenon_options options;
    if (!read_options(given, &options)) return refuse(&options, TENON_ERROR_ARGUMENT, NULL);
    int32_t level = best_level();
    if (level < 0) return refuse(&options, TENON_ERROR_CPU, NULL);
#ifdef TN_EMBEDS_WEIGHTS
    extern const char tn_embedded_weights[] __attribute__((visibility("hidden")));
    if (!weights) weights = tn_embedded_weights, weights_size = (size_t)tn_model.weights_bytes;
#endif
    if (!weights_fit(weights, weights_size)) return refuse(&options, TENON_ERROR_WEIGHTS, NULL);

    tenon_context *context = allocate_context(&options);
    if (!context) return refuse(&options, TENON_ERROR_MEMORY, NULL);
    context->weights = weights;
    context->kernels = tn_model.kernels ? tn_model.kernels + (uint32_t)level * tn_model.kernel_count : NULL;
    context->threads = count_threads(&options);
    context->next_key = options.seed * KEYS_BETWEEN_SEEDS;
    context->owns_workers = context->threads > 1 && !options.workers;
    context->workers = context->owns_workers ? TENON_NAME(workers_create)() : options.workers;
    if ((context->owns_workers && !context->workers) || !reserve_scratch(context)) {
        TENON_NAME(destroy)(context);
        return refuse(&options, TENON_ERROR_MEMORY, NULL);
    }
#if TN_GPU
    tenon_status opened = tn_device_open(context, &options);
    if (opened) {
        refuse(&options, opened, context->error);
        TENON_NAME(destroy)(context);
        return opened;
    }
#endif
    fill_slots(context);
    if (tn_model.deriving && !tn_model.deriving->acquire(context)) {
        TENON_NAME(destroy)(context);
        return refuse(&options, TENON_ERROR_MEMORY, "not enough memory for the weights that are derived on loading");
    }
    *result = context;
    return TENON_OK;
}

void TENON_NAME(destroy)(tenon_context *context) {
    if (!context) return;
    if (context->owns_workers && context->workers) context->workers->destroy(context->workers);
#if TN_GPU
    tn_device_close(context);
#endif
    if (context->derived) tn_model.deriving->release(context);
    tn_memory_release(&context->memory);
    if (!context->memory.is_callers) tn_system_free(context, state_bytes());
}
