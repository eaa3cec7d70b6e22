/* Where a context's memory comes from, its limits, and its two large regions: the arena and the scratch. */
#include "internal.h"

#define MOST_ANTICIPATED (32 << 20)

/* Other threads' contexts may share the budget. */
#define LOAD(field) __atomic_load_n(field, __ATOMIC_RELAXED)
#define REPLACE(field, old, new) __atomic_compare_exchange_n(field, old, new, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)

static void raise_to(size_t *field, size_t value) {
    for (size_t old = LOAD(field); old < value && !REPLACE(field, &old, value);) {
    }
}

static bool charge(tenon_budget *budget, size_t bytes) {
    size_t held = LOAD(&budget->held);
    do {
        if (bytes > budget->limit || held > budget->limit - bytes) return false;
    } while (!REPLACE(&budget->held, &held, held + bytes));
    raise_to(&budget->peak, held + bytes);
    return true;
}

static void refund(tenon_budget *budget, size_t bytes) {
    if (budget) __atomic_fetch_sub(&budget->held, bytes, __ATOMIC_RELAXED);
}

/* The system promises more than it has and kills the process later, so the limit is checked here. */
static void *allocate(tn_memory *memory, int64_t bytes) {
    if (bytes > memory->limit - memory->held || (memory->budget && !charge(memory->budget, (size_t)bytes))) return NULL;
    void *start = TN_GPU && memory->is_on_gpu ? TENON_NAME(device_allocate)(memory->context, (size_t)bytes)
                  : memory->is_callers        ? tn_heap_take(&memory->heap, (size_t)bytes)
                                              : tn_system_allocate((size_t)bytes);
    if (!start) refund(memory->budget, (size_t)bytes);
    return start;
}

void *tn_take(tn_memory *memory, int64_t bytes) {
    void *start;
    while (!(start = allocate(memory, bytes))) {
        if (!tn_pool_evict(memory)) return NULL;
    }
    memory->held += bytes;
    memory->peak = tn_max(memory->peak, memory->held);
    memory->allocations += !memory->is_callers;
    return start;
}

void tn_give(tn_memory *memory, void *start, int64_t bytes) {
    if (TN_GPU && memory->is_on_gpu) {
        TENON_NAME(device_free)(memory->context, start);
    } else if (memory->is_callers) {
        tn_heap_give(&memory->heap, start, (size_t)bytes);
    } else {
        tn_system_free(start, (size_t)bytes);
    }
    memory->held -= bytes;
    memory->counts.evictions++;
    refund(memory->budget, (size_t)bytes);
}

void tn_region_drop(tn_memory *memory, tn_region *region) {
    if (region->start) tn_give(memory, region->start, region->bytes);
    *region = (tn_region){NULL, 0};
}

/* Any context may get the next input of a size that one has seen, and should not have to grow then. */
static int64_t anticipated(tn_memory *memory, const tn_region *region, int64_t bytes) {
    tenon_budget *budget = memory->budget;
    if (!budget || (region != &memory->arena && region != &memory->scratch)) return bytes;
    size_t *most = region == &memory->arena ? &budget->arena : &budget->scratch;
    if (bytes <= MOST_ANTICIPATED && (size_t)bytes <= budget->limit / 32) raise_to(most, (size_t)bytes);
    return tn_max(bytes, (int64_t)LOAD(most));
}

bool tn_region_reserve(tn_memory *memory, tn_region *region, int64_t bytes) {
    bytes = anticipated(memory, region, bytes);
    if (region->start && bytes <= region->bytes) return true;
    memory->counts.gets++, memory->counts.misses++, memory->counts.puts++;
    if (bytes > memory->limit) return false;
    /* Inputs that lengthen a little on each run should not move the region each time. Near a limit they must. */
    int64_t old = region->bytes, exact = tn_max(bytes, TN_ALIGNMENT), roomy = tn_max(exact, old + old / 4);
    bool is_tight = memory->is_callers || (memory->budget && (uint64_t)roomy > memory->budget->limit / 2);
    tn_region_drop(memory, region);
    if (!is_tight && (region->start = tn_take(memory, roomy))) {
        region->bytes = roomy;
    } else if ((region->start = tn_take(memory, exact))) {
        region->bytes = exact;
    } else {
        return false;
    }
    const char *name = region == &memory->arena ? "arena" : region == &memory->scratch ? "scratch" : "copy of a tensor";
    tn_say(memory->context, "the %s grows from %l to %l bytes, since a run needs %l", name, old, region->bytes, bytes);
    return true;
}

void tn_memory_release(tn_memory *memory) {
    tn_pool_sweep(memory, NULL, 0);
    while (tn_pool_evict(memory)) {
    }
    tn_region_drop(memory, &memory->arena);
    tn_region_drop(memory, &memory->scratch);
}
