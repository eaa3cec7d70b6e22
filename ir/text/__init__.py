"""The parts of the text form that `printer` and `parser` are built from."""

FORMAT_VERSION = 1
GRAPH = "tenon.graph"
YIELD = "tenon.yield"
