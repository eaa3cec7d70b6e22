"""Lower precisions: calibration, and the guard of accuracy. The rewrites themselves are passes."""
