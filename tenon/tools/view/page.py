"""Puts the page together from its files and the data."""

import base64
import hashlib
import json
import re
from importlib import resources

_SCRIPTS = ("dagre.min.js", "layout.js", "graph.js", "arena.js", "page.js")


def render(data: object) -> str:
    licence = _read("dagre.LICENSE.txt")
    script = f"/* {licence} */\n" + "\n".join(map(_read, _SCRIPTS))
    script = re.sub(r"^//# sourceMappingURL=.*$", "", script, flags=re.MULTILINE)
    parts = {
        # The page's policy lets only this script run, and lets nothing be fetched.
        "hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "script": script,
        "style": _read("page.css"),
        # Without "<", no name can end the element that holds the data.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _read("page.html"))


def _read(name: str) -> str:
    return resources.files("tenon.tools.view").joinpath(name).read_text(encoding="utf-8")
