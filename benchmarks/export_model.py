"""Exports a model from the Hugging Face Hub to one ONNX file. Needs the `bench-export` extra."""

import argparse
import json
from typing import Any

import torch
import transformers


class _Classifier(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(pixel_values=x).logits


class _Decoder(torch.nn.Module):
    """One step of generation. The cache comes and goes as a flat list: keys, then values, for each layer."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        cache = transformers.DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, index)
        step = self.network(input_ids=ids, attention_mask=mask, past_key_values=cache)
        results = [step.logits]
        for layer in step.past_key_values.layers:
            results += [layer.keys, layer.values]
        return results


def export_image_classifier(repo: str, path: str) -> None:
    network = transformers.AutoModelForImageClassification.from_pretrained(repo)
    _export(_Classifier(network), (torch.zeros(1, 3, 224, 224),), path, ["x"], ["y"])


def export_seeded(architecture: str, path: str) -> None:
    """A class of `transformers` for images, at its default sizes. A name may end in `:` and JSON that changes some."""
    name, _, changes = architecture.partition(":")
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    network = kind(kind.config_class(**json.loads(changes or "{}")))
    # Without fitted statistics, activations fade to nothing, and denormals would slow some engines.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    with torch.no_grad():
        network.train()(pixel_values=torch.randn(4, 3, 224, 224))
    _export(_Classifier(network), (torch.zeros(1, 3, 224, 224),), path, ["x"], ["y"])


def export_speech_encoder(repo: str, path: str) -> None:
    encoder = transformers.AutoModel.from_pretrained(repo, dtype=torch.float32).get_encoder()
    _export(encoder, (torch.zeros(1, encoder.config.num_mel_bins, 3000),), path, ["x"], ["y"])


def export_decoder(repo: str, path: str) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    config = network.config
    slots = range(2 * config.num_hidden_layers)
    # The exporter fixes any dim whose example is 0 or 1.
    new, seen = 2, 7
    ids, mask = torch.ones(1, new, dtype=torch.int64), torch.ones(1, seen + new, dtype=torch.int64)
    past = [torch.zeros(1, config.num_key_value_heads, seen, config.head_dim) for _ in slots]
    length = torch.export.Dim.DYNAMIC
    inputs = ["ids", "mask"] + [f"past{slot}" for slot in slots]
    outputs = ["logits"] + [f"present{slot}" for slot in slots]
    dynamic = {"ids": {1: length}, "mask": {1: length}, "past": [{2: length} for _ in slots]}
    _export(_Decoder(network), (ids, mask, past), path, inputs, outputs, dynamic)


def export_digit_classifier(_: str, path: str) -> None:
    """A small CNN, trained here."""
    import model_inputs

    torch.manual_seed(0)
    images, labels = (torch.from_numpy(array[:-1000]) for array in model_inputs.digits())
    nn = torch.nn
    blocks = [[nn.Conv2d(a, b, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)] for a, b in ((1, 8), (8, 16))]
    network = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(16 * 7 * 7, 10))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for batch in (batch for _ in range(5) for batch in torch.randperm(len(labels)).split(50)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()
    _export(network, (images[:2],), path, ["x"], ["y"], [{0: torch.export.Dim.DYNAMIC}])


def _export(
    module: torch.nn.Module, example: tuple, path: str, inputs: list[str], outputs: list[str], dynamic: Any = None
) -> None:
    program = torch.onnx.export(
        module.eval(), example, input_names=inputs, output_names=outputs, dynamic_shapes=dynamic
    )
    program.save(path, external_data=False)


EXPORTERS = {
    "image-classifier": export_image_classifier,
    "seeded": export_seeded,
    "speech-encoder": export_speech_encoder,
    "decoder": export_decoder,
    "digit-classifier": export_digit_classifier,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=EXPORTERS)
    parser.add_argument("repo")
    parser.add_argument("path")
    args = parser.parse_args()
    EXPORTERS[args.kind](args.repo, args.path)
