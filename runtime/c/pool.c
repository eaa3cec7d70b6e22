/* The pool: aligned blocks in size buckets, for buffers whose size or lifetime is known only during a run. */
#include "internal.h"

/* Evictions and misses are frequent if each is more than one in this many, over a window of so many puts. */
#define FREQUENT 500
#define WINDOW 10000

/* Sits in the TN_ALIGNMENT bytes before a pooled buffer, or for a GPU's buffer, on the host.
 * A live block is linked both ways, a spare one forwards. */
struct tn_block {
    tn_block *next, **link;
    int64_t bytes, capacity; /* What it was last taken for, and what it can hold. */
    int64_t last_use;
    int32_t bucket, capacity_bucket;
    char *start;
};

static void *contents(tn_block *block) { return block->start + TN_ALIGNMENT; }

static tn_block *block_of(const tn_memory *memory, void *buffer) {
    if (!TN_GPU || !memory->is_on_gpu) return (tn_block *)((char *)buffer - TN_ALIGNMENT);
    tn_block *block = memory->live;
    while (contents(block) != buffer) block = block->next;
    return block;
}

static tn_block *pop(tn_memory *memory, tn_block **list) {
    tn_block *block = *list;
    if (block) *list = block->next, memory->unused--;
    return block;
}

static void push(tn_memory *memory, tn_block **list, tn_block *block) {
    block->next = *list;
    *list = block;
    memory->unused++;
}

static void drop(tn_memory *memory, tn_block **list) {
    tn_block *block = pop(memory, list);
    tn_give(memory, block->start, block->capacity + TN_ALIGNMENT);
    if (TN_GPU && memory->is_on_gpu) tn_system_free(block, sizeof *block);
}

static void make_spare_blocks_idle(tn_memory *memory) {
    if (!memory->has_spare) return;
    for (int bucket = 0; bucket < TN_BUCKETS; bucket++) {
        for (tn_block *block; (block = pop(memory, &memory->spare[bucket]));) {
            push(memory, &memory->idle[block->capacity_bucket], block);
        }
    }
    memory->has_spare = false;
}

static bool evict_unless_used_since(tn_memory *memory, int64_t time) {
    tn_block **oldest = NULL;
    for (int bucket = 0; bucket < TN_BUCKETS; bucket++) {
        for (tn_block **link = &memory->idle[bucket]; *link; link = &(*link)->next) {
            if ((*link)->last_use < time) oldest = link, time = (*link)->last_use;
        }
    }
    if (oldest) drop(memory, oldest);
    return oldest != NULL;
}

bool tn_pool_evict(tn_memory *memory) {
    make_spare_blocks_idle(memory);
    return evict_unless_used_since(memory, INT64_MAX);
}

static void adjust_cap(tn_memory *memory) {
    const tn_counts recent = memory->recent;
    if (recent.evictions * FREQUENT > recent.puts && recent.misses * FREQUENT > recent.gets) {
        int64_t old = memory->cap;
        memory->cap += tn_max(old / 10, tn_min(recent.evictions, recent.misses));
        tn_say(memory->context,
               "the pool's cap grows from %l to %l blocks, since %l of %l puts led to an eviction, and "
               "then %l of %l requests missed",
               old, memory->cap, recent.evictions, recent.puts, recent.misses, recent.gets);
    } else if (recent.puts < WINDOW) {
        return;
    }
    memory->recent = (tn_counts){0};
}

/* The last run's blocks stay whatever the cap, so a run that repeats it takes nothing from the system. */
void tn_pool_start_run(tn_memory *memory) {
    make_spare_blocks_idle(memory);
    adjust_cap(memory);
    while (memory->unused > memory->cap && evict_unless_used_since(memory, memory->run_start)) {
        memory->recent.evictions++;
    }
    memory->run_start = memory->counts.puts;
}

/* A block serves one bucket for a whole run, and each is the smallest that fits. Within the cap, a block is dropped
 * only for a larger one. So sizes that have run before find blocks, and changing sizes do not pile them up. */
static tn_block *first_use(tn_memory *memory, int bucket, int64_t bytes) {
    for (int larger = bucket; larger < TN_BUCKETS; larger++) {
        if (memory->idle[larger]) return pop(memory, &memory->idle[larger]);
    }
    memory->counts.misses++;
    memory->recent.misses += memory->recent.evictions > 0;
    int smaller = bucket - 1;
    while (smaller >= 0 && !memory->idle[smaller]) smaller--;
    if (smaller >= 0) drop(memory, &memory->idle[smaller]);

    char *start = tn_take(memory, bytes + TN_ALIGNMENT);
    if (!start) return NULL;
    tn_block *block = TN_GPU && memory->is_on_gpu ? tn_system_allocate(sizeof *block) : (void *)start;
    if (!block) return tn_give(memory, start, bytes + TN_ALIGNMENT), NULL;
    *block = (tn_block){.capacity = bytes, .capacity_bucket = bucket, .start = start};
    tn_say(memory->context, "the pool takes a block of %l bytes, since no spare one is large enough", bytes);
    return block;
}

void *tn_pool_take(tn_memory *memory, int64_t bytes) {
    if (bytes > memory->limit) return NULL;
    memory->counts.gets++, memory->recent.gets++;
    /* Four buckets for each power of two, so a new block is at most a quarter larger than what was asked for. */
    uint64_t last = (uint64_t)tn_max(bytes, TN_ALIGNMENT) - 1;
    int shift = 61 - __builtin_clzll(last);
    int bucket = 4 * shift + (int)(last >> shift & 3);
    int64_t rounded = (int64_t)((last >> shift) + 1) << shift;

    tn_block *block = pop(memory, &memory->spare[bucket]);
    if (!block && !(block = first_use(memory, bucket, rounded))) return NULL;
    block->next = memory->live, block->link = &memory->live, block->bytes = rounded, block->bucket = bucket;
    if (block->next) block->next->link = &block->next;
    memory->live = block;
    return contents(block);
}

void tn_pool_put(tn_memory *memory, void *buffer) {
    tn_block *block = block_of(memory, buffer);
    *block->link = block->next;
    if (block->next) block->next->link = block->link;
    block->last_use = memory->counts.puts++;
    memory->recent.puts++;
    push(memory, &memory->spare[block->bucket], block);
    memory->has_spare = true;
}

void *tn_pool_grow(tn_memory *memory, void *buffer, int64_t used, int64_t bytes) {
    if (bytes <= block_of(memory, buffer)->bytes) return buffer;
    void *larger = tn_pool_take(memory, tn_max(bytes, 2 * used));
    if (!larger && !(larger = tn_pool_take(memory, bytes))) return NULL;
    tn_copy(memory->context, larger, buffer, used);
    tn_pool_put(memory, buffer);
    return larger;
}

void tn_pool_sweep(tn_memory *memory, const tenon_tensor *keep, int32_t count) {
    for (tn_block *block = memory->live, *next; block; block = next) {
        next = block->next;
        bool kept = false;
        for (int32_t i = 0; i < count && !kept; i++) {
            kept = (uintptr_t)keep[i].data - (uintptr_t)contents(block) < (uintptr_t)block->bytes;
        }
        if (!kept) tn_pool_put(memory, contents(block));
    }
}
