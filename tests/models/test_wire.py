"""Whatever was done to a history, a strict server accepts the request."""

import copy
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from convo.models._dialects import Dialect
from convo.models._fitting import shortened
from convo.models._wire import to_wire
from convo.runtime._messages import size_of
from model_server import protocol_error

seeded = settings(derandomize=True, max_examples=200, database=None, deadline=None)

ids, words = st.sampled_from(["a", "b", "", None]), st.text("ab ", max_size=900)
function = st.fixed_dictionaries({"name": st.just("f"), "arguments": st.sampled_from(["{}", '{"a', {}, None])})
result = st.fixed_dictionaries({"role": st.just("tool"), "tool_call_id": ids, "content": words})
roles = st.sampled_from(["user", "assistant", "system"])
histories = st.lists(
    st.one_of(
        st.fixed_dictionaries({"role": roles, "content": st.none() | words, "name": st.text(max_size=80)}),
        st.fixed_dictionaries({"tool_calls": st.lists(st.fixed_dictionaries({"id": ids, "function": function}))}),
        st.fixed_dictionaries(
            {"role": st.sampled_from(["tool", "user"]), "content": words, "tool_responses": st.lists(result)}
        ),
        result,
    ),
    max_size=8,
)
dialects = st.builds(Dialect, names=st.booleans(), system_role=st.booleans(), alternate_roles=st.booleans())


@seeded
@given(histories, dialects)
def test_any_history_makes_a_valid_request_and_is_left_alone(history, dialect):
    before = copy.deepcopy(history)
    wire = to_wire(history, dialect)
    assert protocol_error(wire) is None and history == before
    assert dialect.names or not any("name" in message for message in wire)
    assert dialect.system_role or not any(message["role"] == "system" for message in wire)
    if dialect.alternate_roles:
        assert not any(a["role"] == b["role"] != "tool" for a, b in itertools.pairwise(wire))


@seeded
@given(histories, st.integers(0, 3000))
def test_shortening_keeps_the_opening_and_never_grows(history, target):
    opening = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Task."}]
    short = shortened(opening + history, target)
    assert short[:2] == opening and size_of(short) <= size_of(opening + history)


def test_speakers_stay_apart_where_names_cannot_be_sent():
    history = [{"role": "user", "name": name, "content": "hi"} for name in ("甲", "乙", "Q A")]
    wire = to_wire(history, Dialect())
    assert [message["content"] for message in wire] == ["甲: hi", "乙: hi", "hi"]
    assert len({message["name"] for message in wire}) == 3 and wire[2]["name"] == "Q_A"
    assert to_wire(history, Dialect(alternate_roles=True)) == [
        {"role": "user", "content": "甲: hi\n\n乙: hi\n\nQ A: hi"}
    ]
