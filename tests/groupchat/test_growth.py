"""A large group costs no more for each member than a small one."""

import re
from collections import Counter
from functools import partial

import pytest
from counting import growth, spy
from hypothesis import given, settings
from hypothesis import strategies as st

import convo
from cast import bot
from convo.agentchat.group import AgentTarget
from convo.agentchat.group.patterns import DefaultPattern
from convo.groupchat import _selection
from convo.testing import ScriptedModel


def team(size):
    return [bot(f"analyst_{number}") for number in range(size)]


@pytest.mark.parametrize(("answer", "tried"), [("I cannot tell.", set()), ("Ask ANALYST 7.", {"analyst_7"})])
def test_only_names_whose_letters_are_in_an_answer_are_tried(monkeypatch, answer, tried):
    group = convo.GroupChat(team(200))
    manager = convo.GroupChatManager(group, llm_config=ScriptedModel(lambda request: answer).llm_config)
    tries = spy(monkeypatch, _selection, "_compiled")
    assert group.select_speaker(group.agents[0], manager).name == next(iter(tried), "analyst_1")
    assert {name for name, _ in tries} == tried


def test_an_answer_that_names_everyone_tries_each_name_once(monkeypatch):
    names = [f"analyst_{number:03}" for number in range(200)]
    tries = spy(monkeypatch, _selection, "_compiled")
    assert _selection.mentions(", ".join(names), names) == Counter(names) and len(tries) == 200


NAMES = st.lists(st.text("aA1_- ßİıiΣς漢", min_size=1, max_size=4), min_size=1, max_size=4)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(NAMES, st.data(), st.sampled_from([re.NOFLAG, re.IGNORECASE]))
def test_names_are_found_as_by_one_pattern_of_them_all(names, data, flags):
    pieces = [*names, *map(str.swapcase, names), *map(_selection.wire_name, names), " ", "a"]
    text = "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=6))).replace("_", "-") + "."
    longest_first = sorted(names, key=len, reverse=True)
    pattern = "|".join(f"({_selection._pattern(name)})" for name in longest_first)
    expected = Counter(longest_first[found.lastindex - 1] for found in re.finditer(pattern, text, flags))
    assert list(_selection.mentions(text, names, flags).items()) == list(expected.items())


def test_a_graph_of_transitions_is_built_and_followed_in_linear_steps():
    def job(size):
        agents = team(size)
        graph = {"allowed_or_disallowed_speaker_transitions": {agents[0]: agents[1:3]}}
        build = partial(convo.GroupChat, agents, speaker_transitions_type="disallowed", **graph)
        return lambda: build(speaker_selection_method="round_robin").select_speaker(agents[0], None)

    assert growth(job, 20) < 11 and job(20)().name == "analyst_3"


def test_a_value_in_a_graph_that_cannot_be_hashed_is_named():
    first, second = team(2)
    graph = {"allowed_or_disallowed_speaker_transitions": {first: [[]]}, "speaker_transitions_type": "allowed"}
    with pytest.raises(ValueError, match=r"not values such as \[\]"):
        convo.GroupChat([first, second], **graph)


def test_a_patterns_handoffs_are_checked_in_linear_steps():
    def job(size):
        agents = team(size)
        for each in agents:
            each.handoffs.set_after_work(AgentTarget(agents[-1]))
        return DefaultPattern(agents[0], agents).manager

    assert growth(job, 20) < 11
