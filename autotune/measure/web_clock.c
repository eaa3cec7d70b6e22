/* A clock for a WebAssembly module that is being tuned. The linker's --wrap puts it in the place of the runtime's. */
#include <stdint.h>

__attribute__((import_module("env"), import_name("nanoseconds"))) int64_t nanoseconds(void);

int64_t __wrap_tenon_tn_system_nanoseconds(void) { return nanoseconds(); }
