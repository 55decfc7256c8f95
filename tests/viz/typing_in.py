"""Typing a printed formula into Python, as a reader would: only its text and its names' numbers count."""

import numpy as np


def agree(found, expected, text):
    """A formula has its constants to seven digits."""
    assert found.shape == expected.shape, text
    finite = np.abs(expected[np.isfinite(expected)].astype(float))
    noise = 1e-5 if expected.dtype == np.float64 else 1e-4
    np.testing.assert_allclose(found, expected, rtol=noise, atol=noise * max(finite.max(initial=0), 0.1), err_msg=text)


def check_step(step):
    for definition, (name, expected) in zip(step.definitions, step.intermediates.items(), strict=True):
        agree(step.evaluate(definition.removeprefix(f"{name} = ")), expected, definition)
    agree(step.evaluate(step.rule), step.contribution, step.text())
