import base64
import json
import sys
from pathlib import Path

import pytest
from PIL import Image

import convo
from cast import assistant, bot, fenced, proxy, runner
from convo.agentchat.contrib import img_utils
from convo.agentchat.contrib.multimodal_conversable_agent import MultimodalConversableAgent
from convo.agentchat.contrib.society_of_mind_agent import SocietyOfMindAgent
from convo.testing import ScriptedModel, tool_call

TAG = "<img cat.png>"
URL = "https://example.invalid/cat.png?size=2"


@pytest.fixture(autouse=True)
def cat(clean_room):
    Image.new("RGB", (2, 2), "red").save("cat.png")
    return "data:image/png;base64," + base64.b64encode(Path("cat.png").read_bytes()).decode()


def seer(script=lambda request: "A cat.", **options):
    model = ScriptedModel(script)
    agent = MultimodalConversableAgent("seer", llm_config=model.llm_config, human_input_mode="NEVER", **options)
    agent.model = model
    return agent


def images(request):
    lists = (message["content"] for message in request["messages"] if isinstance(message["content"], list))
    return [part["image_url"]["url"] for parts in lists for part in parts if part["type"] == "image_url"]


def manager(*members, name="manager", **options):
    options = {"max_round": len(members), "speaker_selection_method": "round_robin", **options}
    return convo.GroupChatManager(convo.GroupChat(list(members), [], **options), name)


def test_files_and_urls_reach_the_server(drive, serve, cat):
    server = serve(["Two cats."])
    agent = MultimodalConversableAgent("seer", llm_config=server.config())
    result = drive(proxy()).initiate_chat(agent, message=f'Compare {TAG} <img alt="x" src="{URL}">', max_turns=1)
    assert server.requests[0]["messages"][1]["content"] == [
        {"type": "text", "text": "Compare "},
        {"type": "image_url", "image_url": {"url": cat}},
        {"type": "image_url", "image_url": {"url": URL}},
    ]
    assert result.summary == "Two cats."


@pytest.mark.parametrize("form", ["tag", "bare", "url"])
@pytest.mark.parametrize("in_group", [False, True])
def test_pairs_and_groups(drive, serve, cat, form, in_group):
    image = Image.open("cat.png")
    forms = {"tag": TAG, "bare": ["See", image], "url": [{"type": "image_url", "image_url": {"url": image}}]}
    server = serve(lambda body: "seer")
    user, peer = proxy(), MultimodalConversableAgent("seer", llm_config=server.config())
    if in_group:
        group = convo.GroupChat([user, peer, bot("other")], [], max_round=2, send_introductions=True)
        peer = convo.GroupChatManager(group, llm_config=server.config())
    drive(user).initiate_chat(peer, message={"content": forms[form]}, max_turns=1)
    assert images(server.requests[-1]) == [cat]


def test_a_person_may_name_a_file(drive, keyboard, cat):
    keyboard(f"And {TAG}?", "exit")
    agent = seer()
    drive(runner(human_input_mode="ALWAYS")).initiate_chat(agent, message="Hello.")
    assert images(agent.model.requests[1]) == [cat]


def test_each_send_shows_the_file_as_it_then_was(cat):
    agent, sender = seer(), assistant([])
    sender.send(TAG, agent, request_reply=True)
    Image.new("RGB", (2, 2), "blue").save("cat.png")
    sender.send(TAG, agent, request_reply=True)
    first, second = images(agent.model.requests[1])
    assert first == cat != second


def from_a_model(agent, drive):
    drive(agent).initiate_chat(assistant([TAG, "Bye."]), message="Go.", max_turns=2)


def from_a_model_in_a_group(agent, drive):
    drive(user := proxy()).initiate_chat(manager(user, assistant([TAG]), agent), message="Go.")


def from_a_tool(agent, drive):
    caller, user = assistant([tool_call("read")]), proxy()
    convo.register_function(lambda: TAG, caller=caller, executor=user, name="read", description="Reads.")
    drive(user).initiate_chat(
        manager(user, caller, agent, max_round=4, speaker_selection_method=in_turn(caller, user, agent)), message="Go."
    )


def from_code(agent, drive):
    drive(agent).initiate_chat(runner(), message=fenced("print('<im' + 'g cat.png>')"), max_turns=2)


def from_carryover(agent, drive):
    chats = [{"recipient": assistant([TAG]), "chat_id": 1}, {"recipient": agent, "chat_id": 2, "prerequisites": [1]}]
    drive(proxy()).initiate_chats([chat | {"message": "Go.", "max_turns": 1} for chat in chats])


def from_a_nested_summary(agent, drive):
    front = bot("front")
    front.register_nested_chats([{"recipient": assistant([TAG, "Bye."]), "max_turns": 1}], trigger=agent)
    drive(agent).initiate_chat(front, message="Go.", max_turns=2)


def into_a_nested_chat(agent, drive):
    user, writer = proxy(), assistant([TAG, "Bye."])
    user.register_nested_chats([{"recipient": agent, "max_turns": 1}], trigger=writer)
    drive(user).initiate_chat(writer, message="Go.", max_turns=2)


def from_a_delegated_task(agent, drive):
    boss, user = assistant([tool_call("seer", task=TAG), "TERMINATE"]), proxy()
    convo.register_function(agent.as_tool(), caller=boss, executor=user)
    drive(user).initiate_chat(boss, message="Go.")


def from_a_society(agent, drive):
    society = SocietyOfMindAgent("society", manager(assistant([TAG, "Bye."]), bot("quiet")))
    drive(agent).initiate_chat(society, message="Go.", max_turns=2)


def into_an_inner_group(agent, drive):
    inner = manager(agent, bot("quiet"), name="inner")
    drive(user := proxy()).initiate_chat(manager(user, assistant([TAG]), inner), message="Go.")


def from_a_resumed_group(agent, drive):
    chair = manager(proxy(), assistant([]), agent, max_round=2)
    saved = [{"name": "user", "content": "Go."}, *({"name": "assistant", "content": TAG} for _ in range(2))]
    speaker, message = drive(chair).resume(saved)
    drive(speaker).initiate_chat(chair, message=message, clear_history=False)


def from_a_loop_by_hand(agent, drive):
    writer = assistant([TAG])
    reply = drive(writer).generate_reply([{"role": "user", "content": "Go."}])
    drive(writer).send(reply, agent, request_reply=True)


def in_turn(*speakers):
    order = iter(speakers)
    return lambda last, group: next(order)


@pytest.mark.parametrize(
    "route",
    [
        from_a_model,
        from_a_model_in_a_group,
        from_a_tool,
        from_code,
        from_carryover,
        from_a_nested_summary,
        into_a_nested_chat,
        from_a_delegated_task,
        from_a_society,
        into_an_inner_group,
        from_a_resumed_group,
        from_a_loop_by_hand,
    ],
)
def test_no_file_is_read_for_anyone_but_the_user(drive, route, capsys):
    agent = seer()
    route(agent, drive)
    sent = json.dumps(agent.model.requests)
    assert TAG in sent
    assert "base64" not in sent
    assert "reads no file" in capsys.readouterr().out


def test_a_models_url_is_passed_on_unless_it_is_a_file(cat):
    agent = seer()
    agent.initiate_chat(
        assistant([f"<img {URL}> <img file://{Path.cwd()}/cat.png>", "Bye."]), message="Go.", max_turns=2
    )
    assert images(agent.model.requests[0]) == [URL]


@pytest.mark.parametrize("name", ["missing.png", "notes.png", "."])
def test_what_is_no_image_stays_text(name):
    Path("notes.png").write_text("private")
    agent = seer()
    with pytest.warns(UserWarning, match="stays text"):
        proxy().initiate_chat(agent, message=f"See <img {name}>", max_turns=1)
    assert agent.model.requests[0]["messages"][1]["content"] == f"See <img {name}>"


def test_pillow_is_needed_only_to_convert(monkeypatch, cat):
    Image.open("cat.png").save("my cat.bmp")
    assert img_utils.gpt4v_formatter("<img my cat.bmp>")[1]["image_url"]["url"] == cat
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert img_utils.gpt4v_formatter(TAG)[1]["image_url"]["url"] == cat
    with pytest.raises(convo.MissingExtraError, match="images"):
        img_utils.get_pil_image("cat.png")


def test_img_utils(cat):
    for source in ("cat.png", Path("cat.png"), cat, cat.partition(",")[2]):
        assert img_utils.pil_to_data_uri(img_utils.get_pil_image(source)) == cat
    with_pil = [{"content": img_utils.gpt4v_formatter(f"a {TAG}", "pil")}]
    assert img_utils.message_formatter_pil_to_b64(with_pil) == [{"content": img_utils.gpt4v_formatter(f"a {TAG}")}]
    assert img_utils.extract_img_paths("see a.png, http://x/y.JPG, c.txt") == ["a.png", "http://x/y.JPG"]
    with pytest.raises(ValueError, match="does not fetch"):
        img_utils.get_image_data(URL)
