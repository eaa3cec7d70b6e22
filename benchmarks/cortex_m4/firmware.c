/* Runs a model of one input and one output on QEMU's MPS2 AN386. It prints, in hexadecimal, the ticks that the run took,
 * the bytes of RAM in use, and each byte of the output. QEMU loads .data and clears .bss itself. */
#include "model.h"

const char *model_example_start(const void *weights);
const char *model_example_run(const tenon_tensor *inputs, tenon_tensor *outputs);

extern uint32_t stack_bottom[], stack_top[], ram_end[];

/* In RAM, where a sensor's data would be. */
__attribute__((aligned(8))) static uint8_t input_bytes[] = {
#include "input.h"
};

#define TIMER ((volatile uint32_t *)0x40000000)
#define UART ((volatile uint32_t *)0x40004000)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)
enum { TIMER_CONTROL, TIMER_VALUE, TIMER_RELOAD };
enum { UART_DATA, UART_STATE, UART_CONTROL, UART_DIVIDER = 4 };

static void put(char c) {
    while (UART[UART_STATE] & 1) {}
    UART[UART_DATA] = (uint32_t)c;
}

static void put_number(uint32_t number) {
    for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[number >> shift & 15]);
    put('\n');
}

/* By semihosting. */
static void stop(const char *problem) {
    for (const char *c = problem; c && *c; c++) put(*c);
    register uint32_t operation __asm__("r0") = 0x18, reason __asm__("r1") = problem ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xab" : : "r"(operation), "r"(reason));
}

static void fault(void) { stop("a fault"); }

__attribute__((noinline)) static void measure(void) {
    static tenon_tensor input = {.data = input_bytes, .shape = {INPUT_SHAPE}}, output;
    input.dtype = model_input_info(0)->dtype;
    input.rank = model_input_info(0)->rank;
    const char *problem = model_example_start(NULL);
    if (problem) stop(problem);

    TIMER[TIMER_RELOAD] = TIMER[TIMER_VALUE] = UINT32_MAX;
    TIMER[TIMER_CONTROL] = 1;
    problem = model_example_run(&input, &output);
    uint32_t ticks = UINT32_MAX - TIMER[TIMER_VALUE];
    if (problem) stop(problem);

    const uint32_t *deepest = stack_bottom;
    while (!*deepest) deepest++;
    put_number(ticks);
    put_number((uint32_t)((uintptr_t)ram_end - (uintptr_t)deepest));
    for (int n = 0; n < OUTPUT_BYTES; n++) put_number(((const uint8_t *)output.data)[n]);
}

void reset(void) {
    COPROCESSOR_ACCESS |= 15u << 20;
    __asm__ volatile("dsb\n\tisb");
    UART[UART_DIVIDER] = 16;
    UART[UART_CONTROL] = 1;
    measure();
    stop(NULL);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, reset, fault, fault};
