/* The steps of a host program that touch buffers, on a CPU. */
#include "internal.h"

#if !TN_GPU

#include <stdatomic.h>

/* Below this many flops, handing work to another thread costs more than it saves. */
#define LEAST_WORK_PER_THREAD 100000
/* A thread's share is cut into parts, so that a thread which is done can take over from one which is slow. */
#define LEAST_WORK_PER_PART 1000000
#define MOST_PARTS_PER_SHARE 16
/* A larger launch runs in rounds of one share for each thread, and can be stopped between them. */
#define MOST_WORK_PER_SHARE 1000000000
#define MOST_PARTS 4096

void tn_copy(UNUSED tenon_context *c, void *to, const void *from, int64_t bytes) {
    if (bytes) __builtin_memcpy(to, from, (size_t)bytes);
}

void tn_store(UNUSED tenon_context *c, void *buffer, int64_t position, int64_t value) {
    ((int64_t *)buffer)[position] = value;
}

tenon_status tn_load(UNUSED tenon_context *c, const void *buffer, int64_t position, int64_t *value) {
    *value = ((const int64_t *)buffer)[position];
    return TENON_OK;
}

tenon_status tn_load_flag(UNUSED tenon_context *c, const void *buffer, int64_t *value) {
    *value = *(const uint8_t *)buffer;
    return TENON_OK;
}

tenon_status tn_print(tenon_context *c, const char *text, tenon_tensor *value) {
    if (c->listener) c->listener(c->listener_data, text, value);
    return TENON_OK;
}

void *tn_counter(UNUSED tenon_context *c, int64_t *slot) { return slot; }

/* Each share has a count of the claims on it: its owner's in the low half, and those of others in the high half. */
enum { FROM_START = 1, FROM_END = 1 << 16 };

typedef struct {
    const tenon_context *context;
    const tn_call *call;
    int64_t scratch_stride;
    int32_t threads, parts_per_share, first_part, parts;
    atomic_int *claims;
    atomic_int fault;
} launch;

/* Gives a part of the share that nobody has claimed, or -1. The parts that one side gets are neighbours. */
static int32_t claim(launch *launch, int32_t share, int side) {
    int claims = atomic_fetch_add_explicit(&launch->claims[share], side, memory_order_relaxed);
    int32_t from_start = claims % FROM_END, from_end = claims / FROM_END, count = launch->parts_per_share;
    if (from_start + from_end >= count) return -1;
    return launch->first_part + share * count + (side == FROM_START ? from_start : count - 1 - from_end);
}

static void run_part(launch *launch, int32_t thread, int32_t part, tn_notes *notes) {
    const tenon_context *c = launch->context;
    const tn_slot *arguments = tn_model.arguments + launch->call->arguments;
    char *scratch = c->memory.scratch.start + launch->scratch_stride * thread;
    c->kernels[launch->call->kernel].call(c->buffers, c->dims, arguments, scratch, &notes->fault, part, launch->parts);
    if (notes->fault) atomic_store(&launch->fault, notes->fault);
}

/* A thread starts with its own share, whose operands it probably computed, and then helps with the others.
 * The workers may be the caller's own, so the mode is set here and not once for each of them. */
static void run_shares(void *argument, int32_t thread) {
    launch *launch = argument;
    uintptr_t mode = tn_swap_float_mode(tn_kernel_float_mode);
    tn_notes notes = {.shares = launch->parts / launch->parts_per_share};
    /* Claims pass a cache line between cores, which the smallest launches cannot afford. */
    bool is_cut = launch->parts_per_share > 1;
    if (!is_cut) run_part(launch, thread, launch->first_part + thread, &notes);
    for (int32_t n = 0; is_cut && n < launch->threads; n++) {
        int32_t share = (thread + n) % launch->threads, part;
        while (!notes.fault && (part = claim(launch, share, n ? FROM_END : FROM_START)) >= 0) {
            run_part(launch, thread, part, &notes);
        }
    }
    tn_swap_float_mode(mode);
}

static void run_round(launch *launch) {
    if (launch->threads == 1) {
        run_part(launch, 0, launch->first_part, &(tn_notes){.shares = launch->parts});
        return;
    }
    atomic_int claims[launch->threads];
    for (int32_t i = 0; i < launch->threads; i++) atomic_init(&claims[i], 0);
    launch->claims = claims;
    tenon_workers *workers = launch->context->workers;
    workers->run(workers, run_shares, launch, launch->threads);
}

static int32_t count_threads(const tenon_context *c, const tn_call *call) {
    if (c->threads == 1) return 1;
    return (int32_t)tn_min(c->threads, tn_max(1, c->dims[call->work] / LEAST_WORK_PER_THREAD));
}

static int64_t scratch_stride(tenon_context *c, const tn_call *call) {
    return tn_add(c, c->dims[call->scratch_bytes], TN_ALIGNMENT - 1) & -TN_ALIGNMENT;
}

int64_t tn_most_scratch(tenon_context *c) {
    int64_t most = 0;
    for (uint32_t i = 0; i < tn_model.call_count; i++) {
        const tn_call *call = &tn_model.calls[i];
        if (c->dims[call->result_bytes]) most = tn_max(most, tn_mul(c, scratch_stride(c, call), count_threads(c, call)));
    }
    return most;
}

static tenon_status launch_one(tenon_context *c, const tn_call *call) {
    int32_t threads = count_threads(c, call);
    int64_t stride = scratch_stride(c, call), work = c->dims[call->work];
    if (!tn_region_reserve(&c->memory, &c->memory.scratch, tn_mul(c, stride, threads)) || c->fault) {
        return tn_fail(c, TENON_ERROR_MEMORY, "a kernel's scratch: not enough memory for %l bytes",
                       c->dims[call->scratch_bytes]);
    }
    int32_t rounds = 1, per_share = 1;
    if (work > MOST_WORK_PER_SHARE) {
        rounds = (int32_t)tn_min(work / MOST_WORK_PER_SHARE / threads + 1, MOST_PARTS / threads);
    }
    if (threads > 1) {
        int32_t most = (int32_t)tn_min(MOST_PARTS_PER_SHARE, MOST_PARTS / (threads * rounds));
        per_share = (int32_t)tn_max(1, tn_min(work / LEAST_WORK_PER_PART / threads, most));
    }
    launch launch = {c, call, stride, threads, per_share, 0, rounds * threads * per_share, NULL, 0};
    for (; launch.first_part < launch.parts; launch.first_part += threads * per_share) {
        TRY(tn_spend(c, tn_max(work ? work : c->dims[call->result_bytes], TN_STEP_WORK)));
        run_round(&launch);
        int32_t fault = atomic_load(&launch.fault) - 1;
        if (fault < 0) continue;
        const char *problem = tn_model.kernels[call->kernel].faults[fault];
        return tn_require(c, false, tn_model.origins[call->origins + fault], problem);
    }
    return TENON_OK;
}

static tenon_status launch_timed(tenon_context *c, uint32_t first, uint32_t count) {
    for (uint32_t position = first; position < first + count; position++) {
        if (!c->dims[tn_model.calls[position].result_bytes]) continue;
        int64_t start = tn_system_nanoseconds();
        TRY(launch_one(c, &tn_model.calls[position]));
        tn_record(c, position, start, tn_system_nanoseconds());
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

void *TENON_NAME(device_stream)(UNUSED const tenon_context *c) { return NULL; }

void *TENON_NAME(device_allocate)(UNUSED tenon_context *c, UNUSED size_t bytes) { return NULL; }

void TENON_NAME(device_free)(UNUSED tenon_context *c, UNUSED void *memory) {}

tenon_status TENON_NAME(device_wait)(UNUSED tenon_context *c) { return TENON_OK; }

tenon_status TENON_NAME(device_copy)(UNUSED tenon_context *c, UNUSED void *to, UNUSED const void *from,
                                     UNUSED size_t bytes, UNUSED int32_t from_device) {
    return TENON_ERROR_ARGUMENT;
}

#endif
