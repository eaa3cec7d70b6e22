/* The steps that host programs are made of; program.h describes each. */
#include "internal.h"

#include <stdatomic.h>

/* Below this many flops, handing a part to another thread costs more than it saves. */
#define LEAST_WORK_PER_PART 100000

static int64_t fault(tenon_context *c, tn_fault fault) {
    if (!c->fault) c->fault = fault;
    return 0;
}

int64_t tn_add(tenon_context *c, int64_t x, int64_t y) {
    int64_t sum;
    return __builtin_add_overflow(x, y, &sum) ? fault(c, TN_OVERFLOW) : sum;
}

int64_t tn_mul(tenon_context *c, int64_t x, int64_t y) {
#ifdef __wasm__
    /* Here the builtin, or dividing the product again, calls a routine of the compiler's library. */
    uint64_t a = x < 0 ? -(uint64_t)x : (uint64_t)x, b = y < 0 ? -(uint64_t)y : (uint64_t)y;
    int64_t product = (int64_t)((uint64_t)x * (uint64_t)y);
    bool overflows = a && b > ((uint64_t)INT64_MAX + ((x < 0) != (y < 0))) / a;
#else
    int64_t product;
    bool overflows = __builtin_mul_overflow(x, y, &product);
#endif
    return overflows ? fault(c, TN_OVERFLOW) : product;
}

int64_t tn_div(tenon_context *c, int64_t x, int64_t y) {
    if (y == 0) return fault(c, TN_DIVISION_BY_ZERO);
    if (x == INT64_MIN && y == -1) return fault(c, TN_OVERFLOW);
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

tenon_status tn_dims_ok(tenon_context *c, const char *where) {
    if (c->fault == TN_OVERFLOW) return tn_fail(c, TENON_ERROR_MEMORY, "%s: a size overflows 64 bits", where);
    return tn_require(c, !c->fault, where, "a size is divided by zero");
}

/* What fails in `prepare` is the fault of the inputs' shapes. */
static tenon_status refusal(const tenon_context *c) { return c->prepared ? TENON_ERROR_RUN : TENON_ERROR_INPUT; }

tenon_status tn_require(tenon_context *c, int holds, const char *where, const char *message) {
    return holds ? TENON_OK : tn_fail(c, refusal(c), "%s: %s", where, message);
}

tenon_status tn_compare(tenon_context *c, int holds, int64_t x, int64_t y, const char *where, const char *message) {
    return holds ? TENON_OK : tn_fail(c, refusal(c), "%s: %s (got %l and %l)", where, message, x, y);
}

tenon_status tn_in_range(tenon_context *c, int64_t size, int64_t low, int64_t high, const char *where) {
    if (low <= size && size <= high) return TENON_OK;
    return tn_fail(c, refusal(c), "%s: a size or index of %l is out of range (%l to %l)", where, size, low, high);
}

static tenon_status out_of_memory(tenon_context *c, int64_t bytes, const char *where) {
    return tn_fail(c, TENON_ERROR_MEMORY, "%s: not enough memory for %l bytes", where, bytes);
}

tenon_status tn_allocate(tenon_context *c, void **buffer, int64_t bytes, const char *where) {
    *buffer = tn_pool_take(&c->memory, bytes);
    return *buffer ? TENON_OK : out_of_memory(c, bytes, where);
}

void tn_free(tenon_context *c, void *buffer) { tn_pool_put(&c->memory, buffer); }

tenon_status tn_append(tenon_context *c, void **buffer, int64_t index, const void *item, int64_t bytes,
                       const char *where) {
    int64_t used = tn_mul(c, index, bytes), needed = tn_add(c, used, bytes);
    TRY(tn_dims_ok(c, where));
    char *grown = tn_pool_grow(&c->memory, *buffer, used, needed);
    if (!grown) return out_of_memory(c, needed, where);
    tn_copy(grown + used, item, bytes);
    *buffer = grown;
    return TENON_OK;
}

void tn_copy(void *to, const void *from, int64_t bytes) {
    if (bytes) __builtin_memcpy(to, from, (size_t)bytes);
}

uint64_t tn_random(tenon_context *c) { return c->next_key++; }

typedef struct {
    const tenon_context *context;
    const tn_call *call;
    int64_t scratch_stride;
    int32_t parts;
    atomic_int fault;
} launch;

static void run_part(launch *launch, int32_t part) {
    const tenon_context *c = launch->context;
    const tn_slot *arguments = tn_model.arguments + launch->call->arguments;
    char *scratch = c->memory.scratch.start + launch->scratch_stride * part;
    int32_t fault = 0;
    c->kernels[launch->call->kernel].call(c->buffers, c->dims, arguments, scratch, &fault, part, launch->parts);
    if (fault) atomic_store(&launch->fault, fault);
}

/* The workers may be the caller's own, so the mode is set around each part and not once for each thread. */
static void run_part_on_any_thread(void *launch, int32_t part) {
    uintptr_t mode = tn_swap_float_mode(tn_kernel_float_mode);
    run_part(launch, part);
    tn_swap_float_mode(mode);
}

static int32_t count_parts(const tenon_context *c, const tn_call *call) {
    if (c->threads == 1) return 1;
    return (int32_t)tn_min(c->threads, tn_max(1, c->dims[call->work] / LEAST_WORK_PER_PART));
}

static int64_t scratch_stride(tenon_context *c, const tn_call *call) {
    return tn_add(c, c->dims[call->scratch_bytes], TN_ALIGNMENT - 1) & -TN_ALIGNMENT;
}

static tenon_status launch_one(tenon_context *c, const tn_call *call) {
    int32_t parts = count_parts(c, call);
    int64_t stride = scratch_stride(c, call);
    if (!tn_region_reserve(&c->memory, &c->memory.scratch, tn_mul(c, stride, parts)) || c->fault) {
        return out_of_memory(c, c->dims[call->scratch_bytes], "a kernel's scratch");
    }
    launch launch = {c, call, stride, parts, 0};
    if (parts == 1) {
        run_part(&launch, 0);
    } else {
        c->workers->run(c->workers, run_part_on_any_thread, &launch, parts);
    }
    int32_t fault = atomic_load(&launch.fault) - 1;
    if (fault < 0) return TENON_OK;
    return tn_require(c, false, tn_model.origins[call->origins + fault], tn_model.kernels[call->kernel].faults[fault]);
}

static void record(tenon_context *c, uint32_t position, int64_t start, int64_t end) {
    const tn_call *call = &tn_model.calls[position];
    const tn_kernel *kernel = &tn_model.kernels[call->kernel];
    const tn_slot *dims = tn_model.arguments + call->arguments + kernel->buffer_count;
    int64_t head[] = {position, start, end, kernel->dim_count}, used = c->log[0];
    size_t head_count = sizeof head / sizeof *head;
    c->log[0] += (int64_t)(head_count + kernel->dim_count);
    if ((uint64_t)c->log[0] > c->log_capacity) return;
    int64_t *entry = __builtin_memcpy(c->log + used, head, sizeof head);
    for (uint32_t i = 0; i < kernel->dim_count; i++) entry[head_count + i] = c->dims[dims[i]];
}

static tenon_status launch_timed(tenon_context *c, uint32_t first, uint32_t count) {
    for (uint32_t position = first; position < first + count; position++) {
        if (!c->dims[tn_model.calls[position].result_bytes]) continue;
        int64_t start = tn_system_nanoseconds();
        TRY(launch_one(c, &tn_model.calls[position]));
        record(c, position, start, tn_system_nanoseconds());
    }
    return TENON_OK;
}

tenon_status tn_launch(tenon_context *c, uint32_t first, uint32_t count) {
    if (c->log) return launch_timed(c, first, count);
    for (const tn_call *call = tn_model.calls + first; count--; call++) {
        if (c->dims[call->result_bytes]) TRY(launch_one(c, call));
    }
    return TENON_OK;
}
