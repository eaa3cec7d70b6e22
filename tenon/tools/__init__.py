"""Tools to see and trust what the compiler did. Each is a function of `tenon` and a command."""
