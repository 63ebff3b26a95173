import pytest

import convo
from convo.evaluation import CaseResult, Evaluation
from convo.evaluation._runs import Recorded, busy_seconds
from convo.evaluation._statistics import mcnemar_p_value, wilson_interval

STATUSES = {"+": "passed", "-": "failed", "x": "crashed", "?": "unfinished"}


def evaluation(marks, name="new", expected="1"):
    results = [
        CaseResult(id=str(line), line=line, task="?", expected=expected, status=STATUSES[mark], run="")
        for line, mark in enumerate(marks, 1)
    ]
    return Evaluation(name=name, team=None, models=["m"], judge="default", results=results)


# From scipy.stats.binomtest(passed, total).proportion_ci(method="wilson").
@pytest.mark.parametrize(
    ("passed", "total", "low", "high"),
    [
        (0, 10, 0, 0.277533),
        (8, 12, 0.390622, 0.86188),
        (100, 100, 0.963007, 1),
        (1, 1, 0.206549, 1),
        (503, 1000, 0.472059, 0.533918),
    ],
)
def test_the_interval_is_wilsons(passed, total, low, high):
    assert wilson_interval(passed, total) == pytest.approx((low, high), abs=1e-6)


# From scipy.stats.binomtest(gained, gained + lost).pvalue, which has none for no change.
@pytest.mark.parametrize(
    ("gained", "lost", "p"),
    [(0, 0, 1), (5, 0, 0.0625), (7, 9, 0.80361938), (3, 3, 1), (15, 5, 0.04138947), (600, 700, 0.00601579)],
)
def test_the_p_value_is_mcnemars(gained, lost, p):
    assert mcnemar_p_value(gained, lost) == pytest.approx(p, abs=1e-8)


@pytest.mark.parametrize(
    ("new", "old", "words"),
    [
        ("+++++-", "------", "within noise"),
        ("++++++", "-----x", "beyond noise: better"),
        ("------", "++++++", "beyond noise: worse"),
    ],
)
def test_a_comparison_says_whether_chance_may_explain_it(new, old, words):
    assert words in str(evaluation(new).compare(evaluation(old, "old")))


def test_only_cases_that_both_have_scored_are_compared():
    facts = evaluation("+-+?++").compare(evaluation("-++-?", "old")).to_dict()
    assert (facts["cases"], facts["gained"], facts["lost"], facts["within_noise"]) == (3, ["1"], ["2"], True)
    with pytest.raises(convo.ConfigError, match="no scored case in common"):
        evaluation("+").compare(evaluation("+", expected="2"))


def test_time_counts_overlaps_once_and_pauses_not_at_all():
    assert busy_seconds([Recorded(periods=((0, 4), (100, 101))), Recorded(periods=((1, 2), (3, 6)))]) == 7
