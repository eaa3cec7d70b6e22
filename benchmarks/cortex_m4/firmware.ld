/* The stack comes first, so that the RAM in use runs from its deepest word to ram_end. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.data.rel.ro*) *(.got*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .bss : { stack_bottom = .; . += 64K; stack_top = .; *(.bss*) *(COMMON) } > RAM
    .data : { *(.data*) ram_end = .; } > RAM
}
