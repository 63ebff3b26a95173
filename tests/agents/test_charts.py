"""A team's model sees the charts that its code drew."""

import base64
import json
from importlib.util import find_spec
from pathlib import Path

import pytest

import convo
from convo.coding._new_files import charts_among
from convo.models._entry import parse_entry
from convo.models._hosted import HostedProvider
from convo.models._vision import takes_images
from convo.runtime._forecast import ORDINARY_IMAGE_TOKENS
from convo.teams import Team, load_conversation, load_team, save_conversation
from model_server import Fault
from needs import needs

PNG = b"\x89PNG\r\n\x1a\n"
DISPLAYED = "0123456789abcdef.png"
PAIR = [{"name": "assistant"}, {"name": "user", "type": "user_proxy"}]


def drawing(*names, size=1):
    lines = (f"open('{name}.png', 'wb').write({PNG!r} + b'{name}' * {size})" for name in names)
    return "```python\n" + "\n".join(lines) + "\n```"


def team_of(*entries, agents=PAIR, **more):
    Path("team.json").write_text(json.dumps({"agents": agents, **more}))
    return load_team("team.json").build(work_dir="work", llm_config={"config_list": list(entries)}, unattended=True)


def shown(server):
    """For each request, the names that `drawing` wrote into its images."""

    def images(request):
        parts = [part for each in request["messages"] if isinstance(each["content"], list) for part in each["content"]]
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        return [base64.b64decode(url.removeprefix("data:image/png;base64,"))[len(PNG) :].decode() for url in urls]

    assert "_charts" not in json.dumps(server.requests)
    return list(map(images, server.requests))


def test_the_newest_charts_are_shown_for_two_replies(serve, drive):
    server = serve([drawing("a"), drawing("b"), *["Done. TERMINATE"] * 3])
    with team_of(server.config()) as team:
        results = [drive(team).run(task, silent=True) for task in ("Draw.", "Why?", "Thanks.")]
    assert shown(server) == [[], ["a"], ["b"], ["b"], []]
    for message in results[-1].chat_history:
        assert (type(message["content"]), message.keys()) == (str, {"content", "role", "name"})
    assert sorted(path.name for path in Path("work").iterdir()) == ["a.png", "b.png"]


def test_a_chart_outlasts_a_saved_conversation(serve):
    server = serve([f"{drawing('a')}\nTERMINATE", "It dips. TERMINATE"])
    with team_of(server.config()) as first, team_of(server.config()) as second:
        first.run("Draw.", silent=True)
        load_conversation(save_conversation(first), second)
        second.run("What does it show?", silent=True)
    assert shown(server) == [[], ["a"]]


def test_members_of_a_group_see_it_and_the_choice_of_speaker_does_not(serve):
    server = serve(["assistant", drawing("a"), "user", "critic", "Fine. TERMINATE"])
    with team_of(server.config(), agents=[*PAIR, {"name": "critic"}]) as team:
        team.run("Draw.", silent=True)
    assert shown(server) == [[], [], [], [], ["a"]]


def test_the_number_and_size_of_images_are_bounded(serve):
    server = serve([drawing(*"abcdef"), drawing("z", size=4_000_000), "TERMINATE"])
    with team_of(server.config()) as team:
        team.run("Draw.", silent=True)
    assert len(shown(server)[1]) == 4
    assert shown(server)[2] == shown(server)[1]


def test_a_librarys_agents_send_and_keep_text_alone(serve):
    server = serve([drawing("a"), "TERMINATE"])
    user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"work_dir": "work"})
    result = user.initiate_chat(convo.AssistantAgent("a", llm_config=server.config()), message="Draw.", silent=True)
    assert shown(server) == [[], []]
    assert result.chat_history[2].keys() == {"content", "role", "name"}


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ("gpt-4o-mini gpt-4.1 gpt-5.2 o3 openai/o4-mini claude-sonnet-4-6 gemini-flash-latest qwen2.5vl:7b", True),
        ("gpt-4 gpt-3.5-turbo o3-mini gpt-4o-audio-preview gpt-oss-120b deepseek-chat gemma3:1b claude-2.1", False),
    ],
)
def test_a_model_is_known_by_its_name_unless_its_entry_says(models, expected):
    for model in models.split():
        plain, told = ({"model": model, "api_key": "sk-test", **more} for more in ({}, {"send_images": not expected}))
        assert takes_images(HostedProvider(parse_entry(plain, "entry"))) is expected, model
        assert takes_images(HostedProvider(parse_entry(told, "entry"))) is not expected, model


def test_a_spare_entry_that_takes_no_images_gets_the_text(serve):
    first, spare = serve([drawing("a"), Fault(503)]), serve(["TERMINATE"])
    with team_of(first.config(max_retries=0), spare.config("deepseek-chat")) as team:
        team.run("Draw.", silent=True)
    assert (shown(first), shown(spare)) == ([[], ["a"]], [[]])


@pytest.mark.parametrize(
    ("status", "words", "later"),
    [
        (400, "Invalid content type. image_url is only supported by certain models.", []),
        (404, "No endpoints found that support image input", []),
        (500, "image input is not supported - hint: you may need to provide the mmproj", []),
        (400, "You uploaded an unsupported image.", ["b"]),
    ],
)
def test_a_server_that_refuses_images_gets_the_text(serve, caplog, status, words, later):
    refusal = Fault(status, body=json.dumps({"error": {"message": words}}).encode())
    server = serve([drawing("a"), refusal, drawing("b"), "TERMINATE"])
    with team_of(server.config(max_retries=0)) as team:
        assert team.run("Draw.", silent=True).stop_reason == "terminated"
    assert shown(server) == [[], ["a"], [], later]
    assert "send_images" in caplog.text


def test_a_budget_is_charged_for_the_images_of_a_call_that_may_have_been_billed(serve):
    def spent(send_images):
        server = serve([drawing("a"), Fault(504), "TERMINATE"])
        entries = [server.config(send_images=send_images, max_retries=0), server.config("deepseek-chat")]
        Path("work/a.png").unlink(missing_ok=True)
        with team_of(*entries) as team, convo.budget(tokens=100_000) as budget:
            team.run("Draw.", silent=True)
        return budget.spent.tokens

    assert spent(True) >= spent(False) + ORDINARY_IMAGE_TOKENS


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_bytes(PNG + b"other")])
def test_a_run_replays_and_goes_on_whatever_became_of_the_chart(serve, change):
    server = serve([drawing("a", size=9000), "Done. TERMINATE", "It dips. TERMINATE"])
    with convo.durable("chart"), team_of(server.config()) as team:
        team.run("Draw.", silent=True)
    change(Path("work/a.png"))
    with convo.durable("chart"), team_of(server.config()) as team:
        summaries = [team.run(task, silent=True).summary.strip() for task in ("Draw.", "Why?")]
    assert summaries == ["Done.", "It dips."]
    assert [len(images) for images in shown(server)] == [0, 1, 0]
    stored = b"".join(path.read_bytes() for path in Path(".convo").rglob("*") if path.is_file())
    assert b'["a.png"]' in stored
    assert base64.b64encode(b"a" * 30) not in stored


def test_a_run_of_an_earlier_edition_gets_no_charts(serve, monkeypatch):
    monkeypatch.setattr("convo.runtime._gate.PROMPT_EDITION", 3)
    server = serve([drawing("a"), "TERMINATE"])
    with team_of(server.config()) as team:
        team.run("Draw.", silent=True)
    assert shown(server) == [[], []]


@pytest.mark.slow
def test_a_figure_that_a_kernel_displayed_is_shown(serve, events):
    needs("matplotlib", None if find_spec("matplotlib") and find_spec("ipykernel") else "install the dev extra")
    server = serve(["```python\nimport matplotlib.pyplot as plt\nplt.plot([1, 3, 2]);\n```", "TERMINATE"])
    with team_of(server.config(), executor={"type": "jupyter", "sandbox": False}) as team:
        team.run("Draw.", silent=True)
    (name,) = dict(events)["code_run_finished"]["files"]
    text, image = server.requests[1]["messages"][-1]["content"]
    assert name in text["text"]
    assert base64.b64decode(image["image_url"]["url"].partition(",")[2]) == Path("work", name).read_bytes()


@pytest.mark.parametrize(
    ("saved", "data", "sent"),
    [("a.png", PNG + b"saved", "a.png"), ("a.svg", b"<svg/>", DISPLAYED), ("a.png", PNG * 500_000, DISPLAYED)],
    ids=["png", "svg", "too large"],
)
def test_a_figure_that_was_saved_and_displayed_is_sent_once(tmp_path, saved, data, sent):
    (tmp_path / saved).write_bytes(data)
    (tmp_path / DISPLAYED).write_bytes(PNG + b"displayed")
    assert [chart["path"] for chart in charts_among([saved, DISPLAYED], tmp_path)] == [str(tmp_path / sent)]


def test_a_team_file_can_keep_charts_from_its_model(serve):
    server = serve([drawing("a"), "TERMINATE"])
    with team_of(server.config(), model={"send_images": False}) as team:
        team.run("Draw.", silent=True)
    assert shown(server) == [[], []]


def test_a_programs_agents_send_charts_only_while_they_are_a_team(serve):
    server = serve([drawing("a"), "TERMINATE", drawing("b"), "TERMINATE"])
    helper = convo.AssistantAgent("helper", llm_config={"config_list": [server.config()]})
    code = {"work_dir": "work", "use_docker": False}
    user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=code)
    with Team({}, sender=user, recipient=helper, work_dir=Path("work"), max_turns=None, models=()) as team:
        team.run("Draw.", silent=True)
    user.initiate_chat(helper, message="Draw.", silent=True)
    assert shown(server) == [[], ["a"], [], []]
