"""Keeps relaxed SIMD to the multiply-add, whose results differ between processors only by rounding.

With that feature on, LLVM also turns `pmin` and `pmax` into `relaxed_min` and `relaxed_max`, which may lose a NaN.
No option stops that, so they are turned back in the object file. The opcodes have one length, so nothing moves.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from tenon.errors import ArtifactError

_HEADER_BYTES, _CODE_SECTION, _BR_TABLE = 8, 10, 0x0E
# f32x4's minimum and maximum, and then f64x2's.
_EXACT = {
    b"\xfd\x8d\x02": b"\xfd\xea\x01",
    b"\xfd\x8e\x02": b"\xfd\xeb\x01",
    b"\xfd\x8f\x02": b"\xfd\xf6\x01",
    b"\xfd\x90\x02": b"\xfd\xf7\x01",
}
_UNWANTED = re.compile(rb"\xfd[\x80-\x84\x89-\x93]\x02")
"""Every relaxed opcode but those of madd and nmadd."""

_NUMBER = rb"(?:[\x80-\xff]*[\x00-\x7f])"
_FORMS = (
    rb"[\x02-\x04\x0c\x0d\x10\x20-\x24\x3f-\x42]" + _NUMBER,  # blocks, branches, calls, variables and integers
    rb"[\x11\x1c\x28-\x3e]" + 2 * _NUMBER,  # indirect calls, typed selects, loads and stores
    rb"\x43.{4}|\x44.{8}",  # floats
    rb"\xfc(?:[\x00-\x07]|\x0a..|\x0b.)",  # conversions, copies and fills
    rb"\xfd[\x00-\x0b\x5c\x5d]" + 2 * _NUMBER,  # loads and stores of vectors
    rb"\xfd[\x54-\x5b]" + 3 * _NUMBER,  # those of one lane
    rb"\xfd(?:[\x0c\x0d].{16}|[\x15-\x22].)",  # constants, shuffles and lanes
    rb"\xfd" + _NUMBER,
    rb"[\x00\x01\x05\x0b\x0f\x1a\x1b\x45-\xc4]",
)
_INSTRUCTION = re.compile(b"|".join(_FORMS), re.DOTALL)


def only_multiply_adds(object_code: bytes) -> bytes:
    if not _UNWANTED.search(object_code):
        return object_code
    result = bytearray(object_code)
    # The same bytes may also be part of a constant or an offset.
    for start in _instructions(object_code):
        if found := _UNWANTED.match(object_code, start):
            if found[0] not in _EXACT:
                raise ArtifactError(f"LLVM chose a relaxed instruction ({found[0].hex()}) that may change the results")
            result[start : found.end()] = _EXACT[found[0]]
    return bytes(result)


def _instructions(code: bytes) -> Iterator[int]:
    """Where each one starts."""
    for start, end in _function_bodies(code):
        groups, at = read_number(code, start)
        for _ in range(groups):
            at = read_number(code, at)[1] + 1  # So many locals of one type.
        while at < end:
            yield at
            if code[at] == _BR_TABLE:
                labels, at = read_number(code, at + 1)
                for _ in range(labels + 1):
                    at = read_number(code, at)[1]
            elif found := _INSTRUCTION.match(code, at, end):
                at = found.end()
            else:
                raise ArtifactError(f"LLVM chose a WebAssembly instruction ({code[at]:#x}) that Tenon does not know")


def _function_bodies(code: bytes) -> Iterator[tuple[int, int]]:
    section = _HEADER_BYTES
    while section < len(code):
        size, content = read_number(code, section + 1)
        if code[section] == _CODE_SECTION:
            count, at = read_number(code, content)
            for _ in range(count):
                length, start = read_number(code, at)
                yield start, (at := start + length)
        section = content + size


def read_number(code: bytes, start: int) -> tuple[int, int]:
    """An unsigned LEB128, and where it ends."""
    end = next(at for at in range(start, len(code)) if code[at] < 0x80) + 1
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(code[start:end])), end
