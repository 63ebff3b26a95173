import pytest

from convo.math_utils import eval_math_responses, get_answer, is_equiv, last_boxed_only_string, voting_counts


@pytest.mark.parametrize(
    ("solution", "answer"),
    [
        (r"Not \boxed{1} but \boxed{\frac{2}{3}}, {sic}.", r"\frac{2}{3}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{}", ""),
        (r"\boxed{\frac{2}{3}", None),
        ("No box.", None),
        (None, None),
    ],
)
def test_the_answer_is_in_the_last_box(solution, answer):
    assert get_answer(solution) == answer


def test_a_frame_serves_where_there_is_no_box():
    assert last_boxed_only_string(r"It is \fbox{4}.") == r"\fbox{4}"


@pytest.mark.parametrize(
    "spellings",
    [
        (r"\frac{1}{2}", r"\dfrac12", r"\tfrac1{2}", r"\frac{1}2", "1/2", "0.5", ".5", "x = 1/2"),
        (r"2\sqrt{3}", r"2 \sqrt3", r"2\sqrt3\text{ cm}"),
        ("90", r"90^\circ", r"90^{\circ}", r"90\%", r"\$90"),
        ("(1,2)", r"\left( 1,\!2 \right)"),
        (None, None),
    ],
)
def test_spellings_of_one_answer_are_equivalent(spellings):
    assert {is_equiv(spellings[0], other) for other in spellings[1:]} == {1.0}


@pytest.mark.parametrize(
    ("one", "other"), [("1/2", "2/4"), ("1.5", "10.5"), ("x+y=3", "3"), ("1", None), (r"\frac", "")]
)
def test_other_answers_are_not(one, other):
    assert is_equiv(one, other) == 0.0


def test_the_majority_wins_and_is_marked():
    responses = [r"\boxed{3}", "No idea.", r"\boxed{0.5}", r"\boxed{1/2}"]
    assert voting_counts(responses) == {0: 1, 2: 2}
    assert eval_math_responses(responses, r"So \boxed{3}.", level=5) == {
        "expected_success": 1 - 0.75**4,
        "success": True,
        "success_vote": 0.0,
        "voted_answer": r"\boxed{0.5}",
        "votes": 2,
    }


@pytest.mark.parametrize("responses", [[], ["No idea."]])
def test_no_answer_is_no_success(responses):
    marks = eval_math_responses(responses)
    assert not any(marks[key] for key in ("expected_success", "success", "success_vote", "votes"))
