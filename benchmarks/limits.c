/* What one core can do at best: fused multiply-adds in registers, and reading memory. VECTOR_BYTES is given. */
#include <stddef.h>

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

enum { CHAINS = 12 };

/* Returns the flops done. */
double multiply_add(long turns, float *sink) {
    vector totals[CHAINS], factor = (vector){0} + sink[0], term = (vector){0} + sink[1];
    for (int n = 0; n < CHAINS; n++) totals[n] = term + (float)n;
    for (long turn = 0; turn < turns; turn++) {
#pragma unroll
        for (int n = 0; n < CHAINS; n++) totals[n] = totals[n] * factor + term;
    }
    for (int n = 1; n < CHAINS; n++) totals[0] += totals[n];
    *(vector *)sink = totals[0];
    return 2.0 * (double)turns * CHAINS * (VECTOR_BYTES / sizeof(float));
}

/* Reads the memory as several streams side by side, and returns the bytes read. */
double read_memory(const vector *data, size_t bytes, size_t streams, float *sink) {
    vector even = {0}, odd = {0};
    size_t length = bytes / sizeof(vector) / streams / 2 * 2;
    for (size_t n = 0; n < length; n += 2) {
        for (size_t stream = 0; stream < streams; stream++) {
            even += data[stream * length + n];
            odd += data[stream * length + n + 1];
        }
    }
    *(vector *)sink = even + odd;
    return (double)(length * streams * sizeof(vector));
}
