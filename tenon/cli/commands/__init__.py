"""A file for each command.

Its docstring is its help, `configure(parser)` adds its options and `execute(args)` does the work. All of them are
imported at start-up, so one that needs TVM or ONNX imports it inside `execute`, or reaches it through `tenon`.
"""

NAMES = (
    "demo",
    "compile",
    "calibrate",
    "tune",
    "run",
    "export",
    "inspect",
    "bench",
    "profile",
    "verify",
    "view",
    "opt",
    "targets",
)
