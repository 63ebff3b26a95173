import pytest
from hypothesis import given
from hypothesis import strategies as st

from convo.evaluation import holds_answer

# Each expected answer, the replies that hold it, and those that do not.
EXAMPLES = [
    (
        "18",
        [
            "18",
            "It is 18.",
            "**18**",
            "_18_",
            "$18.00",
            "(18)",
            "18kg",
            "18th",
            "x=18,",
            "20-2=18",
            "答案是18。",
            "１８",
        ],
        ["180", "118", "18.5", "0.18", ".18", "-18", "−18", "-$18", "$-18", "18,000", "18,5", "1,018", "18e3", "x18"],
    ),
    (
        "18",
        [
            r"\boxed{18}",
            "- 18",
            "17,18,19",
            "17, 18",
            "an 18-year-old",
            "36/2",
            "1.8e1",
            "17.999999999999996",
            "so...18",
        ],
        ["18-20", "16–18", "2024-01-18", "18:30", "18/1/2024", "18/5", "1.18.2", "v2.18", "2^18", "18²", "18a7f", ""],
    ),
    (
        "1,060",
        ["1060", "1060.0", "$1,060.", "1\u202f060 €", r"\$1{,}060", "1'060", "1.060,00"],
        ["1.060", "106", "1, 60"],
    ),
    ("$1,060.50", ["1060.5 dollars"], ["1060"]),
    ("1234567", ["1,234,567", "1.234.567", "12,34,567"], ["1,234,567.1"]),
    ("-5", ["-5", "−5", "–5.0", "-$5", "x = -5.", "**-5**"], ["5", "10-5", "(3)-5", "covid-5"]),
    ("0", ["0", "0.0", "-0"], ["10", "0.5", "1,000"]),
    ("25%", ["25%", "25 percent", "25.0 %", "25", "0.25", r"25\%", "1/4"], ["0.25%", "125%", "2500"]),
    ("25", ["25%"], ["0.25"]),
    ("0.5", ["1/2", ".5", "50%", "½", r"\frac{1}{2}", "0,5", "5e-1"], ["0.55", "1/20", "11/2", "1½", "1 1/2"]),
    ("3/2", ["1.5", "1 1/2", "1½", "6/4"], ["3", "2", "3/20"]),
    ("0.3", ["0.30000000000000004"], ["0.3000001", "0.33"]),
    ("1/3", ["1/3", "2/6"], ["0.33"]),
    (str(2**100), [f"{2**100:,}"], [str(2**100 + 1), "1.2676506002282294e+30"]),
    (str(2**400), [f"It is {2**400}."], [str(2**400 + 1)]),
    ("007", ["Agent 007."], ["7", "1007"]),
    ("2024-01-18", ["On 2024-01-18."], ["2024-01-180", "2024"]),
    ("Paris", ["PARIS!", "**paris**", "Paris's", "in Paris."], ["Parisian", "comparison"]),
    ("no", ["No."], ["know", "not"]),
    ("New York.", ["new\nyork", "**New** York"], ["York, New", "New Yorker"]),
    ("Straße", ["STRASSE"], ["strasser"]),
    ("café", ["CAFE\u0301"], ["cafe"]),
    ("C", ["It is C.", "(c)"], ["C++", "C#"]),
    ("C++", ["in c++."], ["C"]),
    ("北京", ["首都是北京。"], ["北方"]),
    ("1,060 apples", ["1060 Apples"], ["1060 pears", "11060 apples"]),
    ("2, 3, 5", ["[2, 3, 5]", "2,3,5"], ["2, 3, 50", "2, 5, 3"]),
    ("(3, 4)", ["(3,4)", "( 3, 4 )"], ["(3.4)", "(3,40)", "(4,3)"]),
    ("[100,200]", ["[100, 200]", "[100,200]"], ["[100, 20]"]),
    ("-0.5", [r"-\frac{1}{2}", r"\frac{-1}{2}"], [r"\frac{1}{2}", r"1-\frac{1}{2}"]),
    ("2", ["2 m²", "x^2 = 2"], ["5 m²", "x^2 + 1", "5 cm^{2}", "2^{10}", "s⁻²", r"-\frac{4}{2}"]),
    ("x^2 + 1", ["x² + 1", "x^{2}+1"], ["x^3 + 1"]),
    ("भारत", ["यह भारत है।"], ["भारतीय"]),
    ("*", ["Use * here"], ["**bold**"]),
]


@pytest.mark.parametrize(("expected", "holding", "lacking"), EXAMPLES, ids=[each[0][:12] for each in EXAMPLES])
def test_what_holds_an_answer(expected, holding, lacking):
    assert [reply for reply in holding if not holds_answer(reply, expected)] == []
    assert [reply for reply in lacking if holds_answer(reply, expected)] == []


@given(st.decimals(-(10**9), 10**9, places=2), st.decimals(-(10**9), 10**9, places=2))
def test_an_amount_is_held_only_by_its_equal(expected, other):
    assert holds_answer(f"It comes to ${expected:,}.", str(expected))
    assert holds_answer(f"It comes to ${other:,}.", str(expected)) == (other == expected)


@given(st.text(st.sampled_from("0123456789,.-/%e^: $a½٣"), min_size=1).filter(str.strip))
def test_any_answer_holds_itself(text):
    assert holds_answer(text, text)


def test_a_model_that_repeats_digits_without_end_is_only_wrong():
    assert not holds_answer(f"{'9' * 20_000}/{'9' * 20_000} {'1,' * 10_000} {'1.' * 10_000}", "7")
