"""Work that a verdict can do without hides only the errors that it expects."""

from assertdoc.probe.equivalents import fallbacks
from assertdoc.probe.mistakes import dispensable, foreign_code


def test_an_unexpected_error_is_reported_once(take_mistakes):
    for _ in range(3):
        with dispensable(OSError):
            raise KeyError("ours")
    assert take_mistakes().count("KeyError: 'ours'") == 1


def test_expected_errors_and_the_jobs_own_are_not(take_mistakes):
    with dispensable(OSError):
        raise FileNotFoundError
    with dispensable(), foreign_code():
        raise KeyError("theirs")
    assert take_mistakes() == ""


def test_our_own_error_is_reported_from_among_the_jobs_code(take_mistakes):
    with dispensable(), foreign_code():
        fallbacks.fallback_of(object())  # No frame.
    assert "AttributeError" in take_mistakes()
