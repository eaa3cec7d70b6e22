"""CUDA schedules: each reads a kernel's tensor expressions and writes it as CUDA C++."""
