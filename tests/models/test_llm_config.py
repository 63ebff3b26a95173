import asyncio
import copy
import json
import pickle
import pprint
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import SecretStr

import convo
from convo import AssistantAgent, ConversableAgent, GroupChat, GroupChatManager, LLMConfig, UserProxyAgent
from convo.agentchat.contrib.capabilities.teachability import Teachability
from convo.layers.agents import Agent
from convo.llm_config import LLMConfigEntry
from convo.oai import GeminiLLMConfigEntry, OpenAILLMConfigEntry

HELLO = [{"role": "user", "content": "Hello."}]
KEY = "hunter2"  # too short to be struck out by its value


def model_of(agent):
    return agent.llm_config and agent.llm_config["config_list"][0]["model"]


@pytest.mark.parametrize(
    "make",
    [
        lambda entry: LLMConfig(entry, temperature=0.5),
        lambda entry: LLMConfig([entry], temperature=0.5),
        lambda entry: LLMConfig(config_list=entry, temperature=0.5),
        lambda entry: LLMConfig(config_list=[entry], temperature=0.5, seed=None),
        lambda entry: LLMConfig(**entry, temperature=0.5),
        lambda entry: LLMConfig({"config_list": [entry], "temperature": 1}, temperature=0.5),
        lambda entry: LLMConfig(LLMConfigEntry(**entry), temperature=0.5),
        lambda entry: LLMConfig(entry | {"api_key": SecretStr(entry["api_key"])}, temperature=0.5),
    ],
)
def test_every_form_makes_the_same_config(make, serve):
    server = serve(["Hi."])
    config = make(server.config())
    assert config == {"config_list": [server.config()], "temperature": 0.5}
    assert ConversableAgent("agent", llm_config=config).generate_reply(HELLO) == "Hi."
    assert server.requests[0]["temperature"] == 0.5


def test_an_entrys_own_setting_wins_and_unknown_ones_are_sent(serve):
    server = serve(["Hi."])
    config = LLMConfig(server.config(temperature=0.1), temperature=0.9, top_k=3, check_every_ms=5)
    convo.OpenAIWrapper(**config).create(messages=HELLO)
    assert server.requests == [{"model": "gpt-4o", "messages": HELLO, "temperature": 0.1, "top_k": 3}]


def test_settings_are_keys_and_attributes():
    config = LLMConfig(model="m", api_key=KEY)
    entry = config.config_list[0]
    assert (config.temperature, config["tools"], entry.base_url, entry.api_type) == (None, [], None, "openai")
    assert entry["api_key"] == entry.api_key.get_secret_value() == KEY
    config.temperature, entry.model = 0.3, "other"
    assert config.model_dump() == {"config_list": [{"model": "other", "api_key": KEY}], "temperature": 0.3}
    assert not hasattr(config, "colour")
    with pytest.raises(KeyError):
        config["colour"]
    with pytest.raises(ValueError, match="Did you mean 'temperature'"):
        config.temprature = 1


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (LLMConfig, "names no model"),
        (lambda: LLMConfig(config_list=[], temperature=0), "names no model"),
        (lambda: LLMConfig(modle="m", api_key=KEY), "Did you mean 'model'"),
        (lambda: LLMConfig(model="m", apikey=KEY), "Did you mean 'api_key'"),
        (lambda: LLMConfig({"model": "m"}, max_token=5), "Did you mean 'max_tokens'"),
        (lambda: LLMConfig(configlist=[{"model": "m", "api_key": KEY}]), "Did you mean 'config_list'"),
        (lambda: LLMConfig({"model": "m"}, {"model": "m", "api_key": [KEY]}), "entry 2: 'api_key' is wrong"),
        (lambda: LLMConfig("gpt-4o"), "list of dicts"),
        (lambda: LLMConfig(LLMConfig(model="a"), LLMConfig(model="b")), "To join configs"),
        (lambda: OpenAILLMConfigEntry(model="m", api_key=KEY, timeout=-1), "'timeout' is wrong"),
        (lambda: LLMConfig(model="m", api_key=KEY).where(api_key=KEY, exclude=True), "no entry that escapes"),
        (lambda: LLMConfig(model="m", api_key=KEY).where(model="n"), "It holds .*'m'"),
        (LLMConfig.from_json, "one of path and env"),
        (lambda: LLMConfig.current, "outside a `with config:` block"),
    ],
)
def test_a_mistake_is_refused_at_once_and_shows_no_key(make, said):
    with pytest.raises(ValueError, match=said) as raised:
        make()
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_custom_client_keeps_whatever_settings_it_likes():
    assert LLMConfig(model_client_cls="Mine", max_token=5).config_list[0].max_token == 5


@pytest.mark.parametrize("show", [repr, str, pprint.pformat])
def test_no_secret_is_shown(show):
    entry = {
        "model": "visible",
        "api_key": KEY,
        "aws_secret_key": KEY,
        "base_url": f"https://me:{KEY}@example.test/v1",
        "default_headers": {"Authorization": KEY},
        "extra_body": {"auth": {"token": KEY}},
    }
    config = LLMConfig(entry, azure_ad_token=KEY)
    config.config_list.append(entry)
    own = ConversableAgent("agent", llm_config=config).llm_config
    for shown in map(show, [config, config.config_list[0], own, own.config_list, config.where(model="visible")]):
        assert "visible" in shown and KEY not in shown


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, LLMConfig.copy, LLMConfig.deepcopy, lambda each: pickle.loads(pickle.dumps(each))],
)
def test_a_copy_is_equal_and_independent(duplicate):
    config = LLMConfig(GeminiLLMConfigEntry(model="m", api_key=KEY, tags=["a"]), seed=1)
    twin = duplicate(config)
    assert twin == config and type(twin) is LLMConfig and type(twin.config_list[0]) is GeminiLLMConfigEntry
    twin.config_list[0].tags.append("b")
    assert config.config_list[0].tags == ["a"]


def test_it_survives_json():
    config = LLMConfig(GeminiLLMConfigEntry(model="m", api_key=KEY), seed=1)
    assert LLMConfig(**json.loads(json.dumps(config))) == LLMConfig(json.loads(config.model_dump_json())) == config
    assert config.config_list[0].api_type == "google"


def test_loading_and_filtering(monkeypatch):
    Path("models.json").write_text('[{"model": "a", "tags": ["quick"]}, {"model": "b", "api_type": "groq"}]')
    monkeypatch.setenv("MODELS", "models.json")
    config = LLMConfig.from_json(path=Path("models.json"), seed=1)
    assert config == LLMConfig.from_json(env="MODELS", seed=1)
    first = {"config_list": [{"model": "a", "tags": ["quick"]}], "seed": 1}
    assert config.where(tags="quick") == config.where(api_type="openai") == first
    assert config.where(model=["b"], exclude=True) == first
    assert LLMConfig.from_json(env="MODELS", filter_dict={"model": ["a"]}, seed=1) == first
    with pytest.raises(ValueError, match="MODELS has no entry"):
        LLMConfig.from_json(env="MODELS", filter_dict={"model": ["c"]})


def test_a_tool_is_registered_on_one_agent_only(serve):
    server = serve(["One.", "Two."])
    with LLMConfig(server.config(), tools=[]) as config:
        first, second = ConversableAgent("first"), ConversableAgent("second")
    first.register_for_llm(name="now", description="The time.")(lambda: "noon")
    first.generate_reply(HELLO), second.generate_reply(HELLO)
    assert ["tools" in request for request in server.requests] == [True, False]
    assert [len(each.tools) for each in (first.llm_config, second.llm_config, config)] == [1, 0, 0]
    assert isinstance(copy.deepcopy(first).llm_config, LLMConfig)


def test_who_takes_the_blocks_config():
    Path("OAI_CONFIG_LIST").write_text('[{"model": "listed"}]')
    with LLMConfig(model="outer") as outer:
        with LLMConfig(model="inner"):
            assert model_of(AssistantAgent("assistant")) == "inner"
        assert LLMConfig.current is outer
        member = ConversableAgent("member")
        assert model_of(member) == model_of(GroupChatManager(GroupChat([member], messages=[]))) == "outer"
        assert model_of(ConversableAgent("own", llm_config=[{"model": "own"}])) == "own"
        assert not model_of(UserProxyAgent("user", code_execution_config=False))
        assert not model_of(ConversableAgent("none", llm_config=False))
    assert not model_of(ConversableAgent("after"))
    assert model_of(AssistantAgent("after")) == "listed"


def test_blocks_in_threads_do_not_meet():
    shared, all_inside = LLMConfig(model="shared"), threading.Barrier(3, timeout=30)

    def build(name):
        with shared:
            with LLMConfig(model=name):
                all_inside.wait()
                inner = ConversableAgent("agent")
                all_inside.wait()
            outer = ConversableAgent("agent")
        return [model_of(each) for each in (inner, outer, ConversableAgent("agent"))]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(build, "abc")) == [[name, "shared", False] for name in "abc"]


def test_blocks_in_tasks_do_not_meet():
    async def build(name):
        with LLMConfig(model=name):
            await asyncio.sleep(0)
            return model_of(ConversableAgent("agent"))

    async def both():
        return await asyncio.gather(build("a"), build("b"))

    assert asyncio.run(both()) == ["a", "b"]


@pytest.mark.parametrize("form", [LLMConfig, lambda entry: [entry], lambda entry: OpenAILLMConfigEntry(**entry)])
def test_it_serves_wherever_a_dict_does(form, serve):
    server = serve(lambda request: "second")
    config = form(server.config())
    assert Agent(config)("Hello.").content == "second"

    members = [
        ConversableAgent(name, default_auto_reply="Hi.", human_input_mode="NEVER") for name in ("a", "b", "second")
    ]
    group = GroupChat(members, messages=[], max_round=2, select_speaker_auto_llm_config=config)
    members[0].initiate_chat(GroupChatManager(group), message="Hello.", silent=True)
    assert group.messages[-1]["name"] == "second"

    asked = len(server.requests)
    pupil = ConversableAgent("pupil", llm_config=serve(["Noted."]).config())
    Teachability(llm_config=config, path_to_db_dir="memories").add_to_agent(pupil)
    members[0].initiate_chat(pupil, message="Remember that I like tea.", max_turns=1, silent=True)
    assert len(server.requests) > asked


def test_a_second_client_of_ag2_is_the_same_service(serve):
    server = serve(["Hi."])
    assert ConversableAgent("agent", llm_config=[server.config(api_type="openai_v2")]).generate_reply(HELLO) == "Hi."


def test_round_robin_is_warned_of(caplog):
    LLMConfig({"model": "a"}, {"model": "b"}, routing_method="round_robin")
    assert "always tried in order" in caplog.text


def test_dumps_take_the_options_that_ag2_programs_pass():
    config = LLMConfig(model="gpt-4o", temperature=0)
    assert config.model_dump(mode="json") == config
    assert config.model_dump_json(exclude_none=True, exclude={"config_list"}) == '{"temperature": 0}'
