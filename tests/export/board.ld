/* The board has more memory than this. Linking fails unless data, arena and stack fit in 256 KB. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 512K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 256K
}
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.data.rel.ro*) *(.got*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .bss : { stack_bottom = .; . += 16K; stack_top = .; *(.bss*) *(COMMON) } > RAM
    .data : { *(.data*) } > RAM
}
