"""Chats with SmolLM2, whose weights are kept as bytes: chat.py smollm2.onnx

It needs `pip install "tokenizers<1" huggingface_hub`. To make the ONNX file, with the bench-export extra:

    python benchmarks/export_model.py decoder HuggingFaceTB/SmolLM2-135M-Instruct smollm2.onnx
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenon

LONGEST_REPLY, CONTEXT = 200, 2048

model = Path(sys.argv[1])
compiled = Path(f"{model.stem}.int8.tenon")
if not compiled.exists():
    print("Compiling, once", file=sys.stderr)
    tenon.compile(model, precision="int8-weights").save(compiled)
module = tenon.load(compiled)
tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
end_of_turn = tokenizer.token_to_id("<|im_end|>")

# The session keeps the keys and values of every token so far: present0, present1, ... are the next past0, past1, ...
session = tenon.Session(module, state={x.name: x.name.replace("past", "present") for x in module.inputs[2:]})
seen: list[int] = []


def reply(prompt: list[int]) -> Iterator[int]:
    for _ in range(LONGEST_REPLY):
        seen.extend(prompt)
        logits = session.run({"ids": np.array([prompt]), "mask": np.ones((1, len(seen)), np.int64)})["logits"]
        prompt = [int(logits[0, -1].argmax())]
        if prompt[0] == end_of_turn:
            return
        yield prompt[0]


print("Type a message, or Ctrl-D to leave.", file=sys.stderr)
for line in filter(str.strip, sys.stdin):
    if len(seen) > CONTEXT - 2 * LONGEST_REPLY:
        print("(The context is full, so this is a new conversation.)", file=sys.stderr)
        session.reset_state()
        seen.clear()
    before = "" if seen else "<|im_start|>system\nYou are a helpful assistant."
    turn = f"{before}<|im_end|>\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
    tokens, shown, began = [], 0, time.perf_counter()
    for token in reply(tokenizer.encode(turn).ids):
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may take several tokens.
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print(flush=True)
    print(f"({len(tokens) / (time.perf_counter() - began):.0f} tokens a second)", file=sys.stderr)
