/* The weights that kernels derive from the stored ones, which would be larger to store than they are slow to compute.
 * Contexts that were given the same weights share one copy. */
#include "internal.h"

#include <stdatomic.h>

/* It fills the first TN_ALIGNMENT bytes of its memory, and the derived weights follow. */
struct tn_derived {
    tn_derived *next;
    const char *weights;
    int64_t users;
};

static tn_derived *copies;
/* The process whose thread is using that list, or 0. The list changes by single stores, and takes only finished
 * copies. So a forked child, in which that thread does not exist, may take the lock over. */
static atomic_int holder;

static void lock(void) {
    for (int me = tn_system_process(); atomic_exchange(&holder, me) == me;) tn_system_nap();
}

static void unlock(void) { atomic_store(&holder, 0); }

static void place(tenon_context *c, char *memory) {
    for (uint32_t i = 0; i < tn_model.derivation_count; i++) {
        c->buffers[tn_model.derivations[i].buffer] = memory + tn_model.derivations[i].offset;
    }
}

static void derive(tenon_context *c, char *memory) {
    place(c, memory);
    tn_notes notes = {.shares = 1};
    uintptr_t mode = tn_swap_float_mode(tn_kernel_float_mode);
    for (uint32_t i = 0; i < tn_model.derivation_count; i++) {
        const tn_derivation *derivation = &tn_model.derivations[i];
        c->kernels[derivation->kernel].call(c->buffers, c->dims, derivation->arguments, NULL, &notes.fault, 0, 1);
    }
    tn_swap_float_mode(mode);
}

static size_t copy_bytes(void) { return TN_ALIGNMENT + (size_t)tn_model.derived_bytes; }

static tn_derived *new_copy(tenon_context *c) {
    tn_derived *copy = tn_model.derived_bytes < c->memory.limit ? tn_system_allocate(copy_bytes()) : NULL;
    if (!copy) return NULL;
    *copy = (tn_derived){copies, c->weights, 0};
    derive(c, (char *)copy + TN_ALIGNMENT);
    __atomic_store_n(&copies, copy, __ATOMIC_RELEASE);
    return copy;
}

/* Such a copy ends with the caller's arena, so no other context may share it. */
static bool derive_in_arena(tenon_context *c) {
    if (tn_model.derived_bytes > c->memory.limit - c->memory.held) return false;
    char *memory = tn_heap_take(&c->memory.heap, (size_t)tn_model.derived_bytes);
    if (!memory) return false;
    c->memory.limit -= tn_model.derived_bytes;
    derive(c, memory);
    return true;
}

static int acquire(tenon_context *c) {
    lock();
    tn_derived *copy = copies;
    while (copy && copy->weights != c->weights) copy = copy->next;
    if (!copy && !c->memory.is_callers) copy = new_copy(c);
    if (copy) copy->users++;
    unlock();
    if (!copy) return c->memory.is_callers && derive_in_arena(c);
    c->derived = copy;
    place(c, (char *)copy + TN_ALIGNMENT);
    return true;
}

static void release(tenon_context *c) {
    lock();
    bool is_last = --c->derived->users == 0;
    tn_derived **link = &copies;
    while (*link != c->derived) link = &(*link)->next;
    if (is_last) *link = c->derived->next;
    unlock();
    if (is_last) tn_system_free(c->derived, copy_bytes());
}

const tn_deriving tn_shared_deriving = {acquire, release};
