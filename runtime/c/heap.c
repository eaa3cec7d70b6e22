/* First-fit allocation inside memory that someone else owns. Gaps are listed by address, and neighbours merge. */
#include "internal.h"

struct tn_gap {
    struct tn_gap *next;
    size_t bytes;
};

void *tn_heap_take(tn_heap *heap, size_t bytes) {
    bytes = tn_aligned(bytes);
    for (struct tn_gap *gap; (gap = *heap); heap = &gap->next) {
        if (gap->bytes < bytes) continue;
        if (gap->bytes == bytes) {
            *heap = gap->next;
        } else {
            struct tn_gap rest = {gap->next, gap->bytes - bytes};
            *heap = (struct tn_gap *)((char *)gap + bytes);
            **heap = rest;
        }
        return gap;
    }
    return NULL;
}

static void merge_with_next(struct tn_gap *gap) {
    if ((uintptr_t)gap + gap->bytes != (uintptr_t)gap->next || !gap->next) return;
    *gap = (struct tn_gap){gap->next->next, gap->bytes + gap->next->bytes};
}

void tn_heap_give(tn_heap *heap, void *memory, size_t bytes) {
    if (!bytes) return;
    struct tn_gap *gap = memory, *before = NULL;
    for (; *heap && (uintptr_t)*heap < (uintptr_t)gap; heap = &before->next) before = *heap;
    *gap = (struct tn_gap){*heap, tn_aligned(bytes)};
    *heap = gap;
    merge_with_next(gap);
    if (before) merge_with_next(before);
}
