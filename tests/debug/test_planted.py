"""Each planted failure is named first, and a healthy run has no findings."""

import itertools

import pytest
from debug.planted import FAILURES, MODELS, ON_PURPOSE, Case, interpreted

IN_ONE_PASS = [plant for plant, (_, in_one_pass) in FAILURES.items() if in_one_pass]


def in_turn(plants, skip=0):
    """Each plant in one of the models. benchmarks/diagnosis.py tries every pair."""
    return list(zip(plants, itertools.islice(itertools.cycle(MODELS), skip, None), strict=False))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("plant", IN_ONE_PASS)
def test_check_names_the_cause(plant, kind):
    first = Case(kind, plant).check()[0]
    assert first.cause == FAILURES[plant][0]
    assert first.where.filename.endswith("planted.py") and first.fix


@pytest.mark.parametrize(("plant", "kind"), in_turn(FAILURES, 3))
def test_watch_names_the_cause(plant, kind):
    first = Case(kind, plant).watch(20).findings[0]
    assert first.cause == FAILURES[plant][0]
    assert first.where.filename.endswith("planted.py") and first.fix


@pytest.mark.parametrize("plant", FAILURES)
def test_watch_names_the_cause_in_a_compiled_step(plant):
    first = Case("MLP", plant).watch(20, interpreted).findings[0]
    assert first.cause == FAILURES[plant][0]
    assert first.where.filename.endswith("planted.py")


@pytest.mark.parametrize(("plant", "kind"), in_turn(ON_PURPOSE))
def test_what_is_done_on_purpose_is_no_finding(plant, kind):
    assert Case(kind, plant).check() == []
    assert Case(kind, plant).watch(20).findings == []
    assert Case("MLP", plant).watch(20, interpreted).findings == []


def test_symptoms_follow_their_cause():
    root, *symptoms = Case("MLP", "rate of 3").watch(20).findings
    assert root.cause == "learning rate" and "which is 3," in root.fix
    assert {"exploding", "dead relu"} <= {symptom.cause for symptom in symptoms}
    assert all('mend "learning rate" first' in str(symptom) for symptom in symptoms)


def test_a_forgotten_zero_grad_is_not_blamed_on_the_rate():
    case = Case("MLP", "no zero_grad")
    case.optimizer = type(case.optimizer)(case.model.parameters(), lr=1)
    causes = [finding.cause for finding in case.watch(30).findings]
    assert causes[0] == "stale gradient" and "learning rate" not in causes
