"""The intermediate representation: one core, shared by the `nn`, `kernel` and `exec` dialects."""
