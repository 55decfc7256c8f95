"""Running a function with full recording, and putting its state back. Pictures, diagnosis and export build on it.

- `trace.py`     every value of a computation, with its op, its line and its gradient
- `recorder.py`  the tracer that fills a trace
- `names.py`     what the user calls each value
- `restore.py`   undoing what the function did
"""
