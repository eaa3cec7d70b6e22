"""A check of the CUDA back end for a machine that has a GPU and no TVM."""
