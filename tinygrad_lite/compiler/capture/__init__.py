"""Deciding when a recording may stand for the function, and writing the Python function that replays it.

A recording holds only ops. It is right for a later call if the Python around those ops would do the same again,
which it will if everything that it can read is unchanged and nothing that it calls has a life of its own.

1. `watch.py`    notes which names the Python code uses while it runs
2. `survey.py`   follows those names to all the places in reach, and spots what cannot be guarded
3. `inputs.py`   makes program inputs of the tensors there, and of numbers that keep changing (`live.py`)
4. `outputs.py`  makes program outputs of what the call wrote and returned
5. `guards.py`   writes the checks that a later call must pass
6. `replay.py`   writes the rest of the replay function (`script.py`), which calls on `helpers.py`
"""
