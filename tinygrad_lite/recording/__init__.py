"""Running a function with full recording, and putting its state back. Pictures, diagnosis and export build on it.

- `trace.py`      every value of a computation, with its op, its line and its gradient
- `revisions.py`  how a trace keeps the many versions of one buffer in little memory
- `recorder.py`   the tracer that fills a trace
- `calls.py`      which modules and functions are running, what they were given and what they return
- `public.py`     which of our public functions a call is
- `names.py`      what the user calls each value
- `subjects.py`   from tensors, a function or a stretch of running code to a trace
- `places.py`     the Python state that an object holds
- `restore.py`    undoing what the function did
- `health.py`     when a gradient is too small or too large
"""
