"""The schedules for ops that no tensor expression describes. `sequential.py` chooses among them."""
