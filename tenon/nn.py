"""The layers of neural networks: on arrays they run at once, and under `tenon.function` they are traced."""

from tenon.frontend.tracing.layers import (
    attention,
    avg_pool,
    batch_norm,
    conv,
    conv_transpose,
    cross_entropy,
    dropout,
    gelu,
    layer_norm,
    leaky_relu,
    log_softmax,
    max_pool,
    one_hot,
    relu,
    rms_norm,
    sigmoid,
    silu,
    softmax,
)

__all__ = [
    "attention", "avg_pool", "batch_norm", "conv", "conv_transpose", "cross_entropy", "dropout", "gelu", "layer_norm",
    "leaky_relu", "log_softmax", "max_pool", "one_hot", "relu", "rms_norm", "sigmoid", "silu", "softmax",
]  # fmt: skip
