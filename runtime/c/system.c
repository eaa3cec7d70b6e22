/* What the runtime asks of the operating system, threads aside: memory, and the limits put on this process. */
#include "internal.h"

#if TN_HAS_SYSTEM

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)
#define SMALLEST_MAPPING HUGE_PAGE

static size_t whole_huge_pages(size_t bytes) { return (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE; }

void *tn_system_allocate(size_t bytes) {
    if (bytes < SMALLEST_MAPPING) {
        void *memory;
        return posix_memalign(&memory, TN_ALIGNMENT, bytes) ? NULL : memory;
    }
    /* Huge pages need an aligned range, so map one page too many and trim both ends. */
    size_t size = whole_huge_pages(bytes);
    char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (skipped) munmap(start, skipped);
    munmap(start + skipped + size, HUGE_PAGE - skipped);
#ifdef MADV_HUGEPAGE
    madvise(start + skipped, size, MADV_HUGEPAGE);
#endif
    return start + skipped;
}

void tn_system_free(void *memory, size_t bytes) {
    if (bytes < SMALLEST_MAPPING) {
        free(memory);
    } else {
        munmap(memory, whole_huge_pages(bytes));
    }
}

int64_t tn_system_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

int tn_system_process(void) { return getpid(); }

void tn_system_nap(void) { nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL); }

#ifdef __linux__

#define CGROUP_ROOT "/sys/fs/cgroup"
#define TEXT_BYTES 1024

/* A file that cannot be read counts as empty. */
static void read_text(const char *path, char *text, size_t size) {
    ssize_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        length = read(file, text, size - 1);
        close(file);
    }
    text[length > 0 ? length : 0] = 0;
}

/* A limit file holds "max", "-1", "LIMIT" or "LIMIT PERIOD". The quotient is rounded up. */
static int64_t read_limit(const char *path, int64_t period) {
    char text[64], *rest;
    read_text(path, text, sizeof text);
    int64_t limit = strtoll(text, &rest, 10);
    if (*rest == ' ') period = strtoll(rest, NULL, 10);
    return limit > 0 && period > 0 ? (limit - 1) / period + 1 : INT64_MAX;
}

/* The tightest limit that a version 2 cgroup file sets on this process's group or on a group above it. */
static int64_t cgroup_limit(const char *file) {
    char groups[TEXT_BYTES], path[2 * TEXT_BYTES] = CGROUP_ROOT;
    read_text("/proc/self/cgroup", groups, sizeof groups);
    const char *own = strstr(groups, "0::/");
    if (own) strncat(path, own + 3, strcspn(own + 3, "\n"));

    int64_t limit = INT64_MAX;
    for (size_t end = strlen(path); end >= sizeof CGROUP_ROOT - 1; end--) {
        if (path[end] != '/' && path[end] != 0) continue;
        strcpy(path + end, file);
        limit = tn_min(limit, read_limit(path, 1));
    }
    return limit;
}

int32_t tn_system_cpus(void) {
    cpu_set_t allowed;
    int64_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    cpus = tn_min(cpus, cgroup_limit("/cpu.max"));
    int64_t version_1_period = read_limit(CGROUP_ROOT "/cpu/cpu.cfs_period_us", 1);
    cpus = tn_min(cpus, read_limit(CGROUP_ROOT "/cpu/cpu.cfs_quota_us", version_1_period));
    return (int32_t)tn_max(1, tn_min(cpus, TN_MAX_THREADS));
}

static int64_t container_memory(void) {
    return tn_min(cgroup_limit("/memory.max"), read_limit(CGROUP_ROOT "/memory/memory.limit_in_bytes", 1));
}

#else

int32_t tn_system_cpus(void) { return (int32_t)tn_max(1, tn_min(sysconf(_SC_NPROCESSORS_ONLN), TN_MAX_THREADS)); }

static int64_t container_memory(void) { return INT64_MAX; }

#endif

int64_t tn_system_memory(void) {
    /* Half the address space at most, so that rounding a size up cannot overflow. */
    int64_t limit = tn_min(container_memory(), PTRDIFF_MAX / 2);
    int64_t pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? tn_min(limit, pages * sysconf(_SC_PAGESIZE)) : limit;
}

#endif
