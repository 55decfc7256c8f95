"""From a simplified program to native code, one pass a file.

1. `prepare.py`     spells the program in the forms that kernels know (`forms.py`, `recompute.py`)
2. `fuse.py`        gathers the instructions into groups that can share one loop
3. `lower.py`       gives each value a layout in memory (`memory.py`), and turns each group into a step
4. `codegen.py`     writes each loop as Python source (`prelude.py`, `maths.py`, `sizes.py`), cut into `tasks.py`
5. `schedule.py`    puts the tasks into stages, so that the threads seldom wait for each other
6. `buffers.py`     decides where the buffers live: reused scratch space, or the caller's arrays
7. `cache.py`       has Numba compile the source, and keeps the machine code on disk
8. `executable.py`  lists the tasks in a table, which `runtime.py` runs in one native call

Matrix products go to BLAS (`blas.py`, `threads.py`), and convolutions to `direct.py`. An op without a kernel calls out
to its NumPy forward. `listing.py` shows the steps to a reader.
"""
