"""Graphs from Python: functions on arrays that run at once, or under a trace build `nn`."""
