"""Generated programs keep the journal's rules; and with a known fault put back, they do not."""

import pytest
from generated_runs.trial import Violation, try_program

from convo.journal import _identity, _replay, _run

pytestmark = pytest.mark.slow

PROGRAMS = 300
BATCHES = 6


@pytest.mark.parametrize("batch", range(BATCHES))
def test_generated_programs_keep_the_rules(batch):
    counts = [try_program(seed) for seed in range(batch, PROGRAMS, BATCHES)]
    assert all(any(each[fault] for each in counts) for fault in ("kills", "fatal outages", "doubts"))


FAULTS = {
    "a method's receiver does not count": (
        _identity,
        "receiver_of",
        lambda function: None,
        "another request's result|happened again",  # the step that takes it, or the one that loses it, shows first
    ),
    "an outage is replayed for ever": (_run, "causes_of", lambda error, run: [], "is back, but still ends the run"),
    "a timeout is not recorded": (_run.Run, "note_cancellation", lambda *_, **__: None, "timed out.*and its replay"),
    "a struck-out value stays so": (_replay, "restore", lambda text, keys: (text, True), r"\[key hidden\]"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_is_put_back_is_found(monkeypatch, fault):
    owner, name, faulty, symptom = FAULTS[fault]
    monkeypatch.setattr(owner, name, faulty)
    with pytest.raises(Violation) as found:
        for seed in range(PROGRAMS):
            try_program(seed)
    found.match(symptom)
