"""Deciding when a recording may stand for the function, and making the Python function that replays it.

A recording holds only ops. It is right for a later call if the Python around those ops would do the same again,
which it will if everything that it can read is unchanged and nothing that it calls has a life of its own.

- `watch.py`    notes which names the Python code used while it ran
- `survey.py`   follows those names to all the state in reach, and spots what cannot be guarded
- `live.py`     lets numbers that keep changing, such as a learning rate, become inputs
- `inputs.py`   turns the state into guards and program inputs
- `effects.py`  turns what the call changed and returned into program outputs
- `script.py`   collects all of that as the source of one Python function
"""
