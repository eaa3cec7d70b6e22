"""The targets for WebAssembly."""

from tenon.backends.targets.target import KIB, Target

WEB_TARGETS = (
    # The engine maps its values to the registers of a CPU that is not known, so the fewer are assumed.
    Target(
        *("wasm32", "wasm32", "wasm32-unknown-unknown-wasm", "wasm32-freestanding", "generic", ()),
        *(16, 16, False, 512 * KIB, ("+simd128",), "generic+simd128"),
    ),
)
