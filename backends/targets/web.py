"""The targets for WebAssembly."""

from dataclasses import replace

from tenon.backends.targets.target import KIB, Target

# An engine maps values to the registers of a CPU that is not known, so x86's 16 are assumed. V8 keeps one, and loads
# are moved to the start of a step, which takes two more.
PLAIN = Target(
    *("wasm32-simd", "wasm32", "wasm32-unknown-unknown-wasm", "wasm32-freestanding", "generic", ()),
    *(16, 13, False, 512 * KIB, ("+simd128",), "generic+simd128"),
)
RELAXED = replace(
    PLAIN,
    name="wasm32-relaxed",
    features=("relaxed-simd",),
    has_fma=True,
    llvm_attributes=("+simd128", "+relaxed-simd"),
)

WASM32 = replace(PLAIN, name="wasm32", levels=(PLAIN, RELAXED))
"""Weights are laid out for the plain level, whose tiles fit both."""

WEB_TARGETS = (WASM32,)
