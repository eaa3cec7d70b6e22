"""From kernels and the host program to a shared library."""
