"""Handoffs, context and an output type in team files, from Python and from the command."""

import json
from pathlib import Path

import pytest

import convo
from cast import KEY, ROOT, command, fenced, names
from convo.teams import load_team
from convo.testing import ScriptedModel
from help_desk import DESK, refunded, staff, write_desk
from model_server import tool_call

UNASKED = DESK.replace(", requires_approval: true", "")
PAIR = "agents:\n  - {name: me, type: user_proxy}\n  - name: bot\n"


@pytest.fixture
def built(serve):
    def build(text, script=staff, **options):
        server = serve(script)
        team = load_team(write_desk(text)).build(llm_config=server.config(), **{"unattended": True, **options})
        return team, server.requests

    return build


def test_the_chat_stays_with_whoever_was_handed_it_and_the_context_lasts(drive, built):
    team, requests = built(UNASKED)
    assert drive(team).run("Hello").output == {"said": "billing at A {b} C after 0", "urgent": False}
    assert requests[0]["messages"][0]["content"] == "triage {kept}"
    assert [tool["function"]["description"] for tool in requests[0]["tools"]] == ["It is about money."]
    assert len(requests) == 3
    assert drive(team).run("Refund 7").summary == "billing at A {b} C after 1"
    assert drive(team).run("Refund 8").summary == "boss"
    assert (refunded(), team.context_variables["refunds"]) == (["7", "8"], 2)
    assert sum(request["messages"][0]["content"].startswith("triage") for request in requests) == 1


def test_each_team_gets_a_context_of_its_own_also_without_handoffs():
    file = load_team(write_desk(PAIR + '    system_template: "{n} {text}"\ncontext: {n: 1, text: "2", seen: [], x: ~}'))
    model = ScriptedModel(["Hi. TERMINATE"])
    first, second = (file.build(llm_config=model.llm_config, unattended=True) for _ in range(2))
    first.context_variables["seen"].append(1)
    assert second.context_variables.to_dict() == {"n": 1, "text": "2", "seen": [], "x": None}
    assert (second.run("Go").output, model.requests[0]["messages"][0]["content"]) == ("Hi.", "1 2")


@pytest.mark.parametrize(("go", "speakers"), [("true", ["me", "bot", "critic"]), ("false", ["me", "bot"])])
def test_after_work_takes_the_first_item_that_holds(built, go, speakers):
    rest = "    after_work:\n      - to: critic\n        if: ${go}\n      - end\n  - name: critic\n"
    team, _ = built(f"{PAIR}{rest}context: {{go: {go}}}", ["One.", "Two."])
    result = team.run("Go")
    assert (names(result.chat_history), result.stop_reason) == (speakers, "terminated")


def test_the_user_runs_code_and_its_result_goes_back(built):
    team, requests = built(PAIR + "    after_work: me\nexecutor: local", [fenced("print(6 * 7)"), "It is 42."])
    assert team.run("Go").summary == "It is 42."
    assert "42" in requests[1]["messages"][-1]["content"]


def test_a_call_that_hands_over_to_the_end_is_not_the_answer(built):
    leaves = tool_call("transfer_to_the_end_of_the_chat_1") | {"content": "Goodbye."}
    team, _ = built(PAIR + "    handoffs:\n      - {to: end, when: All is done.}", [leaves])
    result = team.run("Thanks")
    assert (result.summary, result.stop_reason) == ("Goodbye.", "terminated")


SCHEMA = """\
output:
  schema:
    type: object
    required: [_id, tags]
    properties:
      _id: {type: integer, minimum: 1}
      tags: {type: array, maxItems: 2, items: {enum: [a, 2]}}
      note: {type: [string, null], pattern: ^x}
"""


@pytest.mark.parametrize(
    ("output", "good", "bad"),
    [
        (SCHEMA, {"_id": 1, "tags": ["a", 2]}, {"_id": 0, "tags": []}),
        (SCHEMA, {"_id": 1, "tags": [], "note": None}, {"_id": 1, "tags": [], "note": "y"}),
        ("output: {schema: {type: array, items: {type: integer}}}", [1], ["one"]),
        ("output:\n  fields:\n    a: [x, y]\n    b: list of number?", {"a": "x", "b": None}, {"a": "z", "b": [1]}),
    ],
)
def test_the_output_is_checked(built, output, good, bad):
    team, requests = built(PAIR + output, lambda request: json.dumps(good) + "\nTERMINATE")
    assert (team.run("Go").output, len(requests)) == (good, 1)
    team, _ = built(PAIR + output, lambda request: json.dumps(bad) if "response_format" in request else "No. TERMINATE")
    result = team.run("Go")
    assert result.summary.strip() == "No."
    with pytest.raises(convo.ModelError, match="The run gave no"):
        _ = result.output


def test_an_output_type_is_imported_when_the_team_is_built(built):
    Path("kinds.py").write_text("import pydantic\nclass City(pydantic.BaseModel):\n    name: str\nSIZE = 3")
    team, _ = built(PAIR + "output: kinds.py:City", ["Oslo. TERMINATE", '{"name": "Oslo"}'])
    assert team.run("Go").output.name == "Oslo"
    with pytest.raises(convo.ConfigError, match="line 4, output: output_type must be a type"):
        built(PAIR + "output: kinds.py:SIZE")


BACK = "system_message: boss\n    handoffs:\n      - to: billing\n        if: "


@pytest.mark.parametrize(
    ("old", "new", "line", "problem"),
    [
        ("to: billing", "to: biling", 7, "no such agent. Did you mean 'billing'"),
        ("after_work: user", "after_work: nobody", 18, "no such agent"),
        ("to: billing", "to: triage", 7, "to itself"),
        ("system_message: boss", BACK + "${refunds} >= 2", 22, "circle in which nobody replies: billing -> boss -> b"),
        (">= 2", "+ " + KEY, 17, "not a context expression"),
        ("${refunds} > 0", "${refund} > 0", 10, "no context variable 'refund'.*Did you mean 'refunds'"),
        ("at {shop}", "at {shoop}", 12, "no context variable 'shoop'"),
        ("at {shop}", "at {shop", 12, "not a template"),
        ("available:", "availble:", 10, "Did you mean 'available'"),
        (", when: It is about money.", "", 7, "give either `when`"),
        ("when: They complain.", "when: ${refunds} > 1", 9, "goes under `if`"),
        ("after_work: user", "after_work: [user, end]", 18, "always holds"),
        ("output:", "selection: random\noutput:", 21, "choose this team's speakers"),
        ("output:", "  - {name: two, type: user_proxy}\noutput:", 21, "one user proxy"),
        ("runs_code: false", "after_work: end", 3, "goes to whoever had the chat"),
        ("said: string", "said: strng", 22, "must be string"),
        ("fields: {said: string, urgent: boolean}", "schema: {type: string, format: date}", 22, "no such field"),
        ("fields: {said: string, urgent: boolean}", "schema: {type: string, minimum: 1}", 22, "does not apply"),
        ("fields: {said: string, urgent: boolean}", "schema: {type: string, pattern: (}", 22, "regular expression"),
        ("fields: {said: string, urgent: boolean}", "schema: {type: integer, minimum: 0.5}", 22, "whole number"),
        ("fields: {said: string, urgent: boolean}", "schema: {type: string, enum: [1]}", 22, "Add quotes"),
    ],
)
def test_a_mistake_is_found_at_load_with_its_line(old, new, line, problem):
    with pytest.raises(convo.ConfigError, match=f"desk.yaml, line {line}, .*{problem}") as caught:
        load_team(write_desk(DESK.replace(old, new)))
    assert KEY not in str(caught.value)


def test_a_circle_that_the_first_context_makes_is_found_at_load():
    text = DESK.replace("refunds: 0", "refunds: 5").replace("system_message: boss", BACK + "${refunds} > 1")
    with pytest.raises(convo.ConfigError, match="circle"):
        load_team(write_desk(text))


def test_the_command_waits_for_an_approval_and_resumes_to_the_output(configure):
    server = configure(staff)
    waiting = command("run", "--team", write_desk(), "--yes", "--json", "--name", "r", "Refund 7")
    assert (waiting.returncode, refunded()) == (3, []), waiting.stderr
    for typed in ("yes\n", ""):  # the second time, all of it is replayed
        done = command("run", "--resume", "r", "--json", stdin=typed)
        assert json.loads(done.stdout)["output"] == {"said": "billing at A {b} C after 1", "urgent": False}
        assert (done.returncode, refunded(), len(server.requests)) == (0, ["7"], 4)


@pytest.mark.parametrize(("typed", "orders"), [("\n\n", ["7"]), ("Not now.\n\n", [])])
def test_the_command_asks_before_a_tool_but_not_before_a_handoff(configure, typed, orders):
    configure(staff)
    done = command("run", "--team", write_desk(UNASKED), "Refund 7", stdin=typed)
    assert (done.returncode, done.stdout.count("is about to run"), refunded()) == (0, 1, orders)
    assert f'Output: {{"said": "billing at A {{b}} C after {len(orders)}"' in done.stdout


def test_the_command_fails_if_there_is_no_output(configure):
    configure(lambda request: "No. TERMINATE")
    done = command("run", "--team", write_desk(PAIR + "output: {fields: {n: integer}}"), "--yes", "--json", "Go")
    result = json.loads(done.stdout)
    assert (done.returncode, result["output"], result["summary"].strip()) == (1, None, "No.")
    assert "The run gave no Output" in result["output_error"]


def test_the_shipped_support_team_keeps_a_customer_with_billing(configure):
    ticket = {"topic": "billing", "summary": "Charged twice.", "invoice": "A7", "resolved": False}
    server = configure([tool_call("transfer_to_billing_1"), "Which invoice?", "Noted.", json.dumps(ticket)])
    done = command("run", "--team", ROOT / "configs/support.yaml", "--json", "I paid twice.", stdin="A7\n\n")
    assert json.loads(done.stdout)["output"] == ticket
    assert "This customer's plan is basic." in server.requests[2]["messages"][0]["content"]
