/* Firmware for QEMU's MPS2 AN386, a Cortex-M4. It prints the bits of each output, and then the stack that was used.
 * QEMU loads .data and clears .bss itself. */
#include "model.h"

const char *model_example_start(const void *weights);
const char *model_example_run(const tenon_tensor *inputs, tenon_tensor *outputs);

extern uint32_t stack_bottom[], stack_top[];
static const float image[] = {
#include "input.h"
};

#define UART ((volatile uint32_t *)0x40004000)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)

static void put(char c) {
    while (UART[1] & 1) {}
    UART[0] = (uint32_t)c;
}

static void put_word(uint32_t word) {
    for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[word >> shift & 15]);
    put('\n');
}

/* By semihosting. */
static void stop(const char *problem) {
    for (const char *c = problem; c && *c; c++) put(*c);
    register uint32_t operation __asm__("r0") = 0x18, reason __asm__("r1") = problem ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xab" : : "r"(operation), "r"(reason));
}

static void fault(void) { stop("a fault"); }

__attribute__((noinline)) static void classify(void) {
    static const tenon_tensor input = {.data = (void *)image, .dtype = TENON_FLOAT32, .rank = 4, .shape = {1, 3, 32, 32}};
    static tenon_tensor output;
    const char *problem = model_example_start(NULL);
    for (int n = 0; n < 2 && !problem; n++) problem = model_example_run(&input, &output);
    if (problem) stop(problem);
    for (int n = 0; n < output.shape[1]; n++) put_word(((const uint32_t *)output.data)[n]);

    const uint32_t *used = stack_bottom;
    while (!*used) used++;
    put_word((uint32_t)(stack_top - used) * 4);
}

void reset(void) {
    COPROCESSOR_ACCESS |= 15u << 20;
    __asm__ volatile("dsb\n\tisb");
    UART[4] = 16;
    UART[2] = 1;
    classify();
    stop(NULL);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, reset, fault, fault};
