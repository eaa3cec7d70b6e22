"""Reads the tokens of MLIR text on demand, and says where an error is."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from tenon.errors import ModelError

_T = TypeVar("_T")

NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_SPACE = re.compile(r"(?:\s+|//[^\n]*)*+")
_STRING = re.compile(r'"((?:[^"\\\n]+|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


def quote(text: str) -> str:
    """An MLIR string. What is not printable is written as the bytes of its UTF-8."""

    def escaped(character: str) -> str:
        if character in '"\\':
            return "\\" + character
        if character.isprintable():
            return character
        return "".join(f"\\{byte:02X}" for byte in character.encode(errors="surrogatepass"))

    return f'"{"".join(map(escaped, text))}"'


class Scanner:
    """`position` is always at the start of a token, or at the end."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space is not None
        self.position = space.end()

    def error(self, problem: str, position: int | None = None) -> ModelError:
        position = self.position if position is None else position
        line, column = self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)
        return ModelError(f"line {line}, column {column}: {problem}")

    def expected(self, what: str) -> ModelError:
        found = self.text[self.position : self.position + 20].partition("\n")[0]
        return self.error(f"expected {what}, but found {repr(found) if found else 'the end of the text'}")

    def at(self, literal: str) -> bool:
        return self.text.startswith(literal, self.position)

    def take(self, literal: str) -> bool:
        found = self.at(literal)
        if found:
            self.move_to(self.position + len(literal))
        return found

    def expect(self, *literals: str) -> None:
        for literal in literals:
            if not self.take(literal):
                raise self.expected(repr(literal))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.move_to(found.end())
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        found = self.match(pattern)
        if found is None:
            raise self.expected(what)
        return found

    def string(self) -> str:
        start = self.position
        body = self.require(_STRING, "a string")[1]
        if "\\" not in body:
            return body
        try:
            raw = body.encode(errors="surrogatepass")
            data = _ESCAPE.sub(lambda escape: _ESCAPES.get(escape[1]) or bytes.fromhex(escape[1].decode()), raw)
            return data.decode(errors="surrogatepass")
        except ValueError:
            raise self.error("the string has an unknown escape, or is not UTF-8", start) from None

    def items(self, opening: str, item: Callable[[], _T], closing: str) -> list[_T]:
        """A list with commas between its items."""
        self.expect(opening)
        if self.take(closing):
            return []
        found = [item()]
        while self.take(","):
            found.append(item())
        if not self.take(closing):
            raise self.expected(f"',' or {closing!r}")
        return found
