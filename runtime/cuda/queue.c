/* The steps of a host program that touch buffers, on a GPU.
 *
 * Each becomes a command in a queue, with its addresses and sizes. The queue is issued when the host needs a result.
 * Commands that come a second time, word for word, are captured as a CUDA graph, and from then on replayed in one call.
 * So replay needs no knowledge of shapes or of control flow, and can never use an address that has gone stale.
 */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

/* As in backends/cuda/frame.py. */
#define MOST_ELEMENTS ((int64_t)INT32_MAX + 1 - (1 << 20))
#define MOST_PARAMETERS 512
#define LEAST_REPLAYED_WORDS 16

/* Each is followed by: to, from, bytes; to, value; or kernel, blocks and the kernel's parameters. */
enum { COPY, STORE, LAUNCH };

static uint32_t parameter_count(uint64_t kernel) {
    return tn_model.kernels[kernel].buffer_count + tn_model.kernels[kernel].dim_count + 2;
}

/* Room for a command, or NULL, which fails the run. */
static uint64_t *append(tenon_context *c, size_t count) {
    tn_device *d = c->device;
    if (d->failure) return NULL;
    if (d->count + count > d->capacity) {
        size_t capacity = 2 * (d->count + count);
        uint64_t *words = realloc(d->words, capacity * sizeof *words);
        if (!words) d->failure = tn_fail(c, TENON_ERROR_MEMORY, "not enough memory for the GPU's commands");
        if (!words) return NULL;
        d->words = words, d->capacity = capacity;
    }
    d->count += count;
    return d->words + d->count - count;
}

static tenon_status issue_each(tenon_context *c, uint64_t *word, const uint64_t *end) {
    const tn_gpu *gpu = c->device->gpu;
    void *stream = c->device->stream, *parameters[MOST_PARAMETERS];
    while (word < end) {
        if (*word == COPY) {
            TRY(TN_CALL(gpu, cuMemcpyDtoDAsync_v2, word[1], word[2], word[3], stream));
            word += 4;
        } else if (*word == STORE) {
            TRY(TN_CALL(gpu, cuMemsetD32Async, word[1], (uint32_t)word[2], 1, stream));
            TRY(TN_CALL(gpu, cuMemsetD32Async, word[1] + 4, (uint32_t)(word[2] >> 32), 1, stream));
            word += 3;
        } else {
            const tn_gpu_kernel *kernel = &tn_model.gpu_kernels[word[1]];
            uint32_t count = parameter_count(word[1]);
            for (uint32_t i = 0; i < count; i++) parameters[i] = word + 3 + i;
            TRY(TN_CALL(gpu, cuLaunchKernel, gpu->kernels[word[1]].function, (unsigned)word[2], 1, 1, kernel->threads,
                        1, 1, kernel->shared_bytes, stream, parameters, NULL));
            word += 3 + count;
        }
    }
    return TENON_OK;
}

static tenon_status capture(tenon_context *c, tn_replay *replay) {
    const tn_gpu *gpu = c->device->gpu;
    void *graph = NULL, *executable;
    TRY(TN_CALL(gpu, cuStreamBeginCapture_v2, c->device->stream, TN_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    tenon_status outcome = issue_each(c, replay->words, replay->words + replay->count);
    /* The capture must end even after a failure, or the stream stays unusable. */
    int ended = gpu->driver.cuStreamEndCapture(c->device->stream, &graph);
    if (!outcome) outcome = tn_check(c, gpu, ended, "cuStreamEndCapture");
    if (!outcome) outcome = TN_CALL(gpu, cuGraphInstantiateWithFlags, &executable, graph, 0);
    if (!outcome) replay->graph = executable;
    int destroyed = graph ? gpu->driver.cuGraphDestroy(graph) : 0;
    return outcome ? outcome : tn_check(c, gpu, destroyed, "cuGraphDestroy");
}

static void forget(const tn_gpu *gpu, tn_replay *replay) {
    if (replay->graph) gpu->driver.cuGraphExecDestroy(replay->graph);
    free(replay->words);
    *replay = (tn_replay){0};
}

/* The earlier issue of these commands. If there is none, they take the place of the one least recently used. */
static tn_replay *recall(tn_device *d, size_t count) {
    tn_replay *oldest = d->replays;
    for (tn_replay *replay = d->replays; replay < d->replays + TN_GRAPHS; replay++) {
        if (replay->count == count && !memcmp(replay->words, d->words, count * sizeof *d->words)) {
            replay->last_use = ++d->clock;
            return replay;
        }
        if (replay->last_use < oldest->last_use) oldest = replay;
    }
    forget(d->gpu, oldest);
    uint64_t *words = malloc(count * sizeof *words);
    if (words) *oldest = (tn_replay){memcpy(words, d->words, count * sizeof *words), count, ++d->clock, NULL};
    return NULL;
}

static tenon_status issue(tenon_context *c, size_t count) {
    tn_device *d = c->device;
    tn_replay *replay = count < LEAST_REPLAYED_WORDS || c->log ? NULL : recall(d, count);
    if (!replay) return count ? issue_each(c, d->words, d->words + count) : TENON_OK;
    if (!replay->graph) TRY(capture(c, replay));
    return TN_CALL(d->gpu, cuGraphLaunch, replay->graph, d->stream);
}

tenon_status tn_queue_issue(tenon_context *c) {
    tn_device *d = c->device;
    if (!d->failure) d->failure = issue(c, d->count);
    d->count = 0;
    return d->failure;
}

static tenon_status wait_for_stream(tenon_context *c) {
    tn_device *d = c->device;
    uint64_t fault = 0;
    if (d->may_have_faulted) TRY(TN_CALL(d->gpu, cuMemcpyDtoHAsync_v2, &fault, d->fault, sizeof fault, d->stream));
    TRY(TN_CALL(d->gpu, cuStreamSynchronize, d->stream));
    if (fault) TRY(TN_CALL(d->gpu, cuMemsetD32Async, d->fault, 0, 2, d->stream));
    d->may_have_faulted = false;
    if (!fault) return TENON_OK;
    const tn_call *call = &tn_model.calls[fault >> 32];
    uint32_t number = (uint32_t)fault - 1;
    return tn_require(c, false, tn_model.origins[call->origins + number],
                      tn_model.kernels[call->kernel].faults[number]);
}

/* It waits even after a failure, since the caller may then free what earlier commands still use. */
tenon_status tn_queue_finish(tenon_context *c) {
    tn_queue_issue(c);
    tenon_status waited = wait_for_stream(c);
    if (waited) c->device->failure = waited;
    return c->device->failure;
}

void tn_queue_release(tenon_context *c) {
    for (int i = 0; i < TN_GRAPHS; i++) forget(c->device->gpu, &c->device->replays[i]);
}

void tn_copy(tenon_context *c, void *to, const void *from, int64_t bytes) {
    uint64_t *word = bytes ? append(c, 4) : NULL;
    if (word) word[0] = COPY, word[1] = (uintptr_t)to, word[2] = (uintptr_t)from, word[3] = (uint64_t)bytes;
}

void tn_store(tenon_context *c, void *buffer, int64_t position, int64_t value) {
    uint64_t *word = append(c, 3);
    if (word) word[0] = STORE, word[1] = (uintptr_t)((int64_t *)buffer + position), word[2] = (uint64_t)value;
}

static tenon_status load(tenon_context *c, const void *from, size_t bytes, int64_t *value) {
    *value = 0; /* Every host is little-endian. */
    TRY(tn_queue_issue(c));
    TRY(TN_CALL(c->device->gpu, cuMemcpyDtoHAsync_v2, value, (uintptr_t)from, bytes, c->device->stream));
    return tn_queue_finish(c);
}

tenon_status tn_load(tenon_context *c, const void *buffer, int64_t position, int64_t *value) {
    return load(c, (const int64_t *)buffer + position, sizeof *value, value);
}

tenon_status tn_load_flag(tenon_context *c, const void *buffer, int64_t *value) { return load(c, buffer, 1, value); }

tenon_status tn_print(tenon_context *c, const char *text, tenon_tensor *value) {
    if (!c->listener) return TENON_OK;
    const void *on_gpu = value->data;
    value->data = malloc(value->capacity + 1);
    if (!value->data) return tn_fail(c, TENON_ERROR_MEMORY, "not enough memory to print");
    tenon_status outcome = tn_queue_finish(c);
    if (!outcome) outcome = TENON_NAME(device_copy)(c, value->data, on_gpu, value->capacity, true);
    if (!outcome) c->listener(c->listener_data, text, value);
    free(value->data);
    return outcome;
}

int64_t tn_most_scratch(UNUSED tenon_context *c) { return 0; }

void *tn_counter(tenon_context *c, int64_t *slot) {
    int64_t *mirror = (int64_t *)(uintptr_t)c->device->fault + 1 + (slot - c->dims);
    tn_store(c, mirror, 0, *slot);
    return mirror;
}

static tenon_status enqueue(tenon_context *c, uint32_t position) {
    const tn_call *call = &tn_model.calls[position];
    const tn_kernel *kernel = &tn_model.kernels[call->kernel];
    int64_t elements = c->dims[call->result_bytes] / tn_model.gpu_kernels[call->kernel].result_item_bytes;
    if (elements > MOST_ELEMENTS) {
        return tn_fail(c, TENON_ERROR_MEMORY, "a tensor has %l elements, and on a GPU the limit is %l", elements,
                       MOST_ELEMENTS);
    }
    uint64_t *word = append(c, 3 + parameter_count(call->kernel));
    if (!word) return c->device->failure;
    const tn_slot *argument = tn_model.arguments + call->arguments;
    *word++ = LAUNCH, *word++ = call->kernel, *word++ = (uint64_t)c->dims[call->work];
    for (uint32_t i = 0; i < kernel->buffer_count; i++) *word++ = (uintptr_t)c->buffers[*argument++];
    for (uint32_t i = 0; i < kernel->dim_count; i++) *word++ = (uint64_t)c->dims[*argument++];
    *word++ = c->device->fault, *word++ = position;
    c->device->may_have_faulted |= kernel->faults != NULL;
    return TENON_OK;
}

/* The launch's start is the host's time, and its length is what the GPU measures between two events. */
static tenon_status launch_timed(tenon_context *c, uint32_t position) {
    tn_device *d = c->device;
    float milliseconds;
    TRY(tn_queue_issue(c));
    TRY(enqueue(c, position));
    int64_t start = tn_system_nanoseconds();
    TRY(TN_CALL(d->gpu, cuEventRecord, d->events[0], d->stream));
    TRY(tn_queue_issue(c));
    TRY(TN_CALL(d->gpu, cuEventRecord, d->events[1], d->stream));
    TRY(tn_queue_finish(c));
    TRY(TN_CALL(d->gpu, cuEventElapsedTime, &milliseconds, d->events[0], d->events[1]));
    tn_record(c, position, start, start + (int64_t)(milliseconds * 1e6));
    return TENON_OK;
}

tenon_status tn_launch(tenon_context *c, uint32_t first, uint32_t count) {
    for (uint32_t position = first; position < first + count; position++) {
        if (c->dims[tn_model.calls[position].result_bytes])
            TRY(c->log ? launch_timed(c, position) : enqueue(c, position));
    }
    return TENON_OK;
}
