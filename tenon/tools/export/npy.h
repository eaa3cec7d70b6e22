/* Reads and writes NumPy's .npy files for run.c. Each function returns NULL, or what is wrong. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NPY_MAGIC "\x93NUMPY"
#define NPY_LONGEST_HEADER 65535

static const struct {
    char name[9], code[3];
    uint8_t bytes;
} DTYPES[] = {
    [TENON_FLOAT32] = {"float32", "f4", 4},   [TENON_UINT8] = {"uint8", "u1", 1},
    [TENON_INT8] = {"int8", "i1", 1},         [TENON_UINT16] = {"uint16", "u2", 2},
    [TENON_INT16] = {"int16", "i2", 2},       [TENON_INT32] = {"int32", "i4", 4},
    [TENON_INT64] = {"int64", "i8", 8},       [TENON_BOOL] = {"bool", "b1", 1},
    [TENON_FLOAT16] = {"float16", "f2", 2},   [TENON_FLOAT64] = {"float64", "f8", 8},
    [TENON_UINT32] = {"uint32", "u4", 4},     [TENON_UINT64] = {"uint64", "u8", 8},
    [TENON_BFLOAT16] = {"bfloat16", "V2", 2}, /* As ml_dtypes saves it. */
};

static size_t element_count(const tenon_tensor *tensor) {
    size_t count = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
    return count;
}

/* What follows this key of the header's dict. */
static const char *npy_field(const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (!found || !(found = strchr(found, ':'))) return "";
    return found + 1 + strspn(found + 1, " ");
}

static const char *npy_parse(const char *header, tenon_tensor *tensor, int *is_swapped, int *is_fortran) {
    const char *type = npy_field(header, "descr"), *shape = npy_field(header, "shape");
    for (int32_t dtype = 0; strlen(type) > 4 && dtype <= TENON_BFLOAT16; dtype++) {
        if (!strncmp(type + 2, DTYPES[dtype].code, 2) && type[4] == type[0]) tensor->dtype = dtype;
    }
    if (!tensor->dtype) return "its dtype is not one that a model takes";
    *is_swapped = type[1] == '>';
    *is_fortran = *npy_field(header, "fortran_order") == 'T';
    if (*shape++ != '(') return "its header has no shape";
    size_t bytes = DTYPES[tensor->dtype].bytes;
    for (char *end; *(shape += strspn(shape, " ,L")) != ')'; shape = end) {
        long long size = strtoll(shape, &end, 10);
        if (end == shape || size < 0 || tensor->rank == TENON_MAX_RANK) return "its shape is not valid";
        if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > PTRDIFF_MAX) return "it is too large";
        tensor->shape[tensor->rank++] = size;
    }
    tensor->capacity = bytes;
    return NULL;
}

/* Brings the elements into row-major order and this machine's byte order. */
static const char *npy_straighten(tenon_tensor *tensor, int is_swapped, int is_fortran) {
    size_t size = DTYPES[tensor->dtype].bytes, count = element_count(tensor);
    char *from = tensor->data, *to = malloc(count * size + 1);
    if (!to) return "there is not enough memory for it";
    for (size_t i = 0; i < count; i++) {
        size_t source = is_fortran ? 0 : i, rest = i;
        for (int32_t axis = tensor->rank - 1; is_fortran && axis >= 0; axis--) {
            size_t length = (size_t)tensor->shape[axis];
            source = source * length + rest % length;
            rest /= length;
        }
        for (size_t n = 0; n < size; n++) to[i * size + n] = from[source * size + (is_swapped ? size - 1 - n : n)];
    }
    free(from);
    tensor->data = to;
    return NULL;
}

static const char *npy_read(FILE *file, tenon_tensor *tensor) {
    static char header[NPY_LONGEST_HEADER + 1];
    unsigned char start[12] = {0};
    if (fread(start, 1, 10, file) != 10 || memcmp(start, NPY_MAGIC, 6)) return "it is not a .npy file";
    if (start[6] > 1 && (fread(start + 10, 1, 2, file) != 2 || start[10] || start[11])) return "its header is too long";
    size_t length = start[8] | (size_t)start[9] << 8;
    if (fread(header, 1, length, file) != length) return "it is cut short";
    header[length] = 0;

    int is_swapped, is_fortran;
    const char *problem = npy_parse(header, tensor, &is_swapped, &is_fortran);
    if (problem) return problem;
    size_t bytes = (size_t)tensor->capacity;
    if (!(tensor->data = malloc(bytes + 1))) return "there is not enough memory for it";
    if (fread(tensor->data, 1, bytes, file) != bytes) return "it is cut short";
    return is_swapped || is_fortran ? npy_straighten(tensor, is_swapped, is_fortran) : NULL;
}

/* bfloat16 is written as float32, which holds it exactly and which NumPy knows. */
static const char *npy_write(FILE *file, const tenon_tensor *tensor) {
    int32_t dtype = tensor->dtype == TENON_BFLOAT16 ? TENON_FLOAT32 : tensor->dtype;
    char header[512];
    int length = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", DTYPES[dtype].code);
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        length += sprintf(header + length, "%lld,", (long long)tensor->shape[axis]);
    }
    length += sprintf(header + length, ")}");
    int padded = (10 + length + 1 + 63) / 64 * 64 - 10;
    fprintf(file, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 255, padded >> 8, padded - 1, header);

    size_t count = element_count(tensor);
    if (dtype == tensor->dtype) fwrite(tensor->data, DTYPES[dtype].bytes, count, file);
    for (size_t i = 0; dtype != tensor->dtype && i < count; i++) {
        uint32_t bits = (uint32_t)((const uint16_t *)tensor->data)[i] << 16;
        fwrite(&bits, sizeof bits, 1, file);
    }
    return fflush(file) || ferror(file) ? strerror(errno) : NULL;
}
