/* A context's memory: the arena, the scratch and a pool of size buckets, all counted against one limit. */
#include "internal.h"

/* Sits in the TN_ALIGNMENT bytes before a pooled buffer, or for a GPU's buffer, on the host.
 * A live block is linked both ways, a spare one forwards. */
struct tn_block {
    tn_block *next, **link;
    int64_t bytes, capacity; /* What it was last taken for, and what it can hold. */
    int32_t bucket, capacity_bucket;
    char *start;
};

static void *contents(tn_block *block) { return block->start + TN_ALIGNMENT; }

static tn_block *block_of(const tn_memory *memory, void *buffer) {
    if (!TN_GPU || !memory->of_gpu) return (tn_block *)((char *)buffer - TN_ALIGNMENT);
    tn_block *block = memory->live;
    while (contents(block) != buffer) block = block->next;
    return block;
}

static void *allocate(tn_memory *memory, size_t bytes) {
#if TN_GPU
    if (memory->of_gpu) return TENON_NAME(device_allocate)(memory->of_gpu, bytes);
#endif
    return memory->is_callers ? tn_heap_take(&memory->heap, bytes) : tn_system_allocate(bytes);
}

static void give_back(tn_memory *memory, void *start, int64_t bytes) {
    if (TN_GPU && memory->of_gpu) {
        TENON_NAME(device_free)(memory->of_gpu, start);
    } else if (memory->is_callers) {
        tn_heap_give(&memory->heap, start, (size_t)bytes);
    } else {
        tn_system_free(start, (size_t)bytes);
    }
    memory->held -= bytes;
}

static tn_block *pop(tn_block **list) {
    tn_block *block = *list;
    if (block) *list = block->next;
    return block;
}

static void push(tn_block **list, tn_block *block) {
    block->next = *list;
    *list = block;
}

static void drop_block(tn_memory *memory, tn_block *block) {
    give_back(memory, block->start, block->capacity + TN_ALIGNMENT);
    if (TN_GPU && memory->of_gpu) tn_system_free(block, sizeof *block);
}

static void drop_spare_blocks(tn_memory *memory) {
    tn_pool_start_run(memory);
    for (int bucket = 0; bucket < TN_BUCKETS; bucket++) {
        for (tn_block *block; (block = pop(&memory->idle[bucket]));) drop_block(memory, block);
    }
}

/* The system promises more than it has and kills the process later, so the limit is checked here. */
static void *take(tn_memory *memory, int64_t bytes) {
    for (int attempt = 0; attempt < 2; attempt++) {
        void *start = bytes <= memory->limit - memory->held ? allocate(memory, (size_t)bytes) : NULL;
        if (start) {
            memory->held += bytes;
            memory->peak = tn_max(memory->peak, memory->held);
            memory->allocations += !memory->is_callers;
            return start;
        }
        drop_spare_blocks(memory);
    }
    return NULL;
}

static void drop_region(tn_memory *memory, tn_region *region) {
    if (region->start) give_back(memory, region->start, region->bytes);
    *region = (tn_region){NULL, 0};
}

bool tn_region_reserve(tn_memory *memory, tn_region *region, int64_t bytes) {
    if (region->start && bytes <= region->bytes) return true;
    if (bytes > memory->limit) return false;
    /* Inputs that lengthen a little on each run should not move the region each time. */
    int64_t exact = tn_max(bytes, TN_ALIGNMENT), roomy = tn_max(exact, region->bytes + region->bytes / 4);
    drop_region(memory, region);
    if (!memory->is_callers && (region->start = take(memory, roomy))) {
        region->bytes = roomy;
    } else if ((region->start = take(memory, exact))) {
        region->bytes = exact;
    }
    return region->start != NULL;
}

void tn_pool_start_run(tn_memory *memory) {
    if (!memory->has_spare) return;
    for (int bucket = 0; bucket < TN_BUCKETS; bucket++) {
        for (tn_block *block; (block = pop(&memory->spare[bucket]));) {
            push(&memory->idle[block->capacity_bucket], block);
        }
    }
    memory->has_spare = false;
}

/* A block serves one bucket for a whole run, and each is the smallest that fits. A block is only ever dropped for a
 * larger one. So sizes that have run before always find blocks, and sizes that keep changing do not pile them up. */
static tn_block *first_use(tn_memory *memory, int bucket, int64_t bytes) {
    for (int larger = bucket; larger < TN_BUCKETS; larger++) {
        if (memory->idle[larger]) return pop(&memory->idle[larger]);
    }
    for (int smaller = bucket - 1; smaller >= 0; smaller--) {
        if (!memory->idle[smaller]) continue;
        drop_block(memory, pop(&memory->idle[smaller]));
        break;
    }
    char *start = take(memory, bytes + TN_ALIGNMENT);
    if (!start) return NULL;
    tn_block *block = TN_GPU && memory->of_gpu ? tn_system_allocate(sizeof *block) : (void *)start;
    if (block) *block = (tn_block){.capacity = bytes, .capacity_bucket = bucket, .start = start};
    if (!block) give_back(memory, start, bytes + TN_ALIGNMENT);
    return block;
}

void *tn_pool_take(tn_memory *memory, int64_t bytes) {
    if (bytes > memory->limit) return NULL;
    /* Four buckets for each power of two, so a new block is at most a quarter larger than what was asked for. */
    uint64_t last = (uint64_t)tn_max(bytes, TN_ALIGNMENT) - 1;
    int shift = 61 - __builtin_clzll(last);
    int bucket = 4 * shift + (int)(last >> shift & 3);
    int64_t rounded = (int64_t)((last >> shift) + 1) << shift;

    tn_block *block = pop(&memory->spare[bucket]);
    if (!block && !(block = first_use(memory, bucket, rounded))) return NULL;
    *block =
        (tn_block){memory->live, &memory->live, rounded, block->capacity, bucket, block->capacity_bucket, block->start};
    if (block->next) block->next->link = &block->next;
    memory->live = block;
    return contents(block);
}

void tn_pool_put(tn_memory *memory, void *buffer) {
    tn_block *block = block_of(memory, buffer);
    *block->link = block->next;
    if (block->next) block->next->link = block->link;
    push(&memory->spare[block->bucket], block);
    memory->has_spare = true;
}

void *tn_pool_grow(tn_memory *memory, void *buffer, int64_t used, int64_t bytes) {
    if (bytes <= block_of(memory, buffer)->bytes) return buffer;
    void *larger = tn_pool_take(memory, tn_max(bytes, 2 * used));
    if (!larger && !(larger = tn_pool_take(memory, bytes))) return NULL;
    tn_copy(memory->of_gpu, larger, buffer, used);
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

void tn_memory_release(tn_memory *memory) {
    tn_pool_sweep(memory, NULL, 0);
    drop_spare_blocks(memory);
    drop_region(memory, &memory->arena);
    drop_region(memory, &memory->scratch);
}
