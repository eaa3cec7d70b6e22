"""The targets for WebAssembly."""

from dataclasses import replace

from tenon.backends.targets.target import KIB, Target

# An engine maps values to the registers of a CPU that is not known, so x86's are assumed, of which V8 keeps one.
# The versions of V8 without relaxed SIMD start all the loads of a step at once, which leaves fewer still for sums.
PLAIN = Target(
    *("wasm32-simd", "wasm32", "wasm32-unknown-unknown-wasm", "wasm32-freestanding", "generic", ()),
    *(16, 12, False, 512 * KIB, ("+simd128",), "generic+simd128"),
)
RELAXED = replace(
    PLAIN,
    name="wasm32-relaxed",
    features=("relaxed-simd",),
    registers=15,
    has_fma=True,
    llvm_attributes=("+simd128", "+relaxed-simd"),
)

WASM32 = replace(PLAIN, name="wasm32", levels=(PLAIN, RELAXED))
"""Weights are laid out for the plain level, whose tiles fit both."""

WEB_TARGETS = (WASM32,)
