"""Show that the tests can fail: make each derivative rule wrong in turn, and see that the op table catches it.

    python tests/mutate.py

It prints one line for each rule, and exits with an error if a wrong rule went unnoticed.
"""

import sys
from contextlib import contextmanager

from table import checks, primitives, rows, sample

# A small error of scale and a small offset. The second also changes a rule that returns zeros.
MUTATIONS = {"times 1.01": lambda part: part * 1.01, "plus 0.01": lambda part: part + 0.01}


@contextmanager
def mutated(op, position, change):
    """`op` with one rule changed. Position None stands for its joint rule."""
    rules, joint_rule = op.rules, op.joint_rule
    if position is None:
        op.joint_rule = lambda *args, **options: [change(part) for part in joint_rule(*args, **options)]
    else:
        wrong = lambda *args, **options: change(rules[position](*args, **options))  # noqa: E731
        op.rules = (*rules[:position], wrong, *rules[position + 1 :])
    try:
        yield
    finally:
        op.rules, op.joint_rule = rules, joint_rule


def catches(case):
    """Only a wrong number counts. Any other error would be the mutation's fault, not a test's merit."""
    try:
        checks.derivatives(case)
        checks.forward_mode(case)
    except AssertionError:
        return True
    return False


def main():
    table = [(name, case, checks.ops_used(case)) for name in rows() for case in sample(name, 8) if case.order]
    missed = caught = 0
    for name, op in primitives().items():
        positions = [None] if op.joint_rule else [i for i, rule in enumerate(op.rules) if rule]
        for position in positions:
            verdicts = []
            for how, change in MUTATIONS.items():
                with mutated(op, position, change):
                    row = next((row for row, case, ops in table if op in ops and catches(case)), None)
                verdicts.append(f"{how}: {f'caught by {row!r}' if row else 'unnoticed'}")
            noticed = any("caught" in verdict for verdict in verdicts)
            caught, missed = caught + noticed, missed + (not noticed)
            print(f"{name}, {'joint rule' if position is None else f'rule {position}'}: {'; '.join(verdicts)}")
    print(f"{caught} wrong rules caught, {missed} missed")
    return missed


if __name__ == "__main__":
    sys.exit(main() and 1)
