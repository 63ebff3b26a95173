import json
import traceback
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convo
from cast import KEY, ROOT
from convo.models._choice import choose_model
from convo.models._config_text import parse_json

ENTRIES = [{"model": "gpt-4o", "api_key": KEY, "base_url": "http://h/v1#x", "tags": ["快", "a//b", "x,]"]}]


def load(content, **options):
    Path("list").write_bytes(content if isinstance(content, bytes) else content.encode())
    return convo.config_list_from_json("list", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    text = "// mine\n" + json.dumps(ENTRIES, indent=1, ensure_ascii=False)
    assert load(text.replace("\n", newline).encode(encoding)) == ENTRIES


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(
    st.dictionaries(st.text(), st.text(alphabet='a"\\/*#,]}\n '), min_size=1),
    st.sampled_from(["", '/* "[ */', "// it's \"\n", "# ]\n"]),
)
def test_comments_and_trailing_commas_never_change_a_value(entry, comment):
    fields = "".join(f"{comment}{json.dumps(key)}:{comment}{json.dumps(value)}," for key, value in entry.items())
    assert parse_json(f"{comment}[{{{fields}{comment}}},{comment}]", "text") == [entry]


def test_old_keys_and_a_whole_llm_config_load():
    old = {"engine": "e", "api_base": "http://h", "request_timeout": 9, "use_cache": False}
    assert load(json.dumps({"config_list": [old], "temperature": 0})) == [
        {"model": "e", "base_url": "http://h", "timeout": 9, "temperature": 0}
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f'/* a\nb */\n[{{"api_key": {KEY}}}]', "list, line 3"),
        (f'[\n{{"api_key": "{KEY}\n}}]', "list, line 2"),
        (f"[{{'api_key': '{KEY}'}}]", "double quotes"),
        (f'```json\n[{{"api_key": "{KEY}"}}]\n```', "line 1.*Markdown fence"),
        (f'["{KEY}"]', "entry 1 must be an object"),
        (f'[\n{{"api_key": "{KEY}", "tags": "é"}}]'.encode("cp1252"), "line 2.*UTF-8"),
        ("[" * 100_000, "50 levels.*config_depth"),
        (" " * 2**20 + "[]", "1 MB.*config_bytes"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_explained_without_its_key(content, said):
    with pytest.raises(ValueError, match=said) as raised:
        load(content)
    assert KEY not in "".join(traceback.format_exception(raised.value)) and raised.value.__context__ is None


def test_a_limit_can_be_raised(monkeypatch):
    monkeypatch.setattr(convo.limits, "config_bytes", 2**21)
    assert load(" " * 2**20 + "[]") == []


def test_a_variable_may_hold_the_json_or_a_path(monkeypatch):
    load(json.dumps(ENTRIES))
    for value in (json.dumps(ENTRIES * 50), "list"):
        monkeypatch.setenv("MODELS", value)
        assert convo.config_list_from_json("MODELS")[0] == ENTRIES[0]
    monkeypatch.setenv("MODELS", KEY)
    with pytest.raises(FileNotFoundError, match="MODELS holds neither"):
        convo.config_list_from_json("MODELS")


def test_a_filter_that_matches_nothing_says_what_the_file_holds():
    with pytest.warns(UserWarning, match="gpt-5.*holds.*gpt-4o") as warned:
        nothing = load(json.dumps(ENTRIES), filter_dict={"model": ["gpt-5"]})
    assert nothing == [] and KEY not in str(warned[0].message)
    with pytest.raises(ValueError, match=r"holds.*gpt-4o"):
        convo.AssistantAgent("a", llm_config={"config_list": nothing})


def test_filters():
    a, ab = {"model": "a", "tags": ["x", "y"]}, {"model": "ab", "api_type": "azure"}
    assert convo.filter_config([a, ab], {"model": "ab"}) == [ab]
    assert convo.filter_config([a, ab], {"tags": {"y", "z"}}) == [a]
    assert convo.filter_config([a, ab], {"api_type": ["openai", None]}, exclude=True) == [ab]


def test_the_example_file_needs_only_the_keys_that_are_used(monkeypatch, serve):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"http://127.0.0.1:{(server := serve(['hi'])).port}")
    entries = convo.config_list_from_json(
        ROOT / "OAI_CONFIG_LIST.example.json", filter_dict={"tags": ["openai", "azure"]}
    )
    assert convo.OpenAIWrapper(config_list=entries).create(prompt="x").config_id == 1
    assert server.paths == ["/openai/v1/chat/completions"]
    with pytest.raises(convo.ModelError, match="OPENAI_API_KEY is not set"):
        convo.OpenAIWrapper(config_list=entries[:1]).create(prompt="x")


def test_the_default_config_prefers_a_list_then_a_key(monkeypatch):
    assert convo.default_config()["config_list"][0]["api_type"] == "local"
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert convo.default_config()["config_list"][0]["model"].startswith("gpt-")
    Path("OAI_CONFIG_LIST").write_text(json.dumps(ENTRIES))
    assert convo.default_config() == {"config_list": ENTRIES}


def test_lists_from_key_files_and_dotenv(monkeypatch):
    Path("key_openai.txt").write_text("one\ntwo\n")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "three")
    assert [entry["api_key"] for entry in convo.config_list_openai_aoai()] == ["one", "two", "three"]
    assert convo.config_list_gpt4_gpt35(exclude="aoai")[2] == {"api_key": "one", "model": "gpt-3.5-turbo"}
    Path(".env").write_text("HOUSE_KEY=four", encoding="utf-16")
    monkeypatch.setattr("os.environ", {})
    assert convo.config_list_from_dotenv(model_api_key_map={"m": "HOUSE_KEY"}) == [{"api_key": "four", "model": "m"}]


@pytest.mark.parametrize(
    ("llm_config", "said"),
    [
        ({}, "names no model"),
        ({"config_list": []}, "names no model"),
        (["m"], "list of dicts"),
        ({"config_list": "OAI_CONFIG_LIST"}, "config_list_from_json"),
        ({"config_list": [{"model": "m"}, {"model": "m", "temperature": "hot"}]}, "entry 2: 'temperature'"),
        ({"model": "m", "api_key": [KEY]}, "'api_key' is wrong"),
        ({"model": "m", "apiKey": KEY}, "Did you mean 'api_key'"),
        ({"model": "m", "base_url": "localhost:8000"}, "http://"),
        ({"model": "m", "api_type": "azur"}, "Did you mean 'azure'"),
        ({"model": "m", "api_type": "watson"}, "Use one of"),
        ({"model": "m", "price": [1]}, "'price'"),
        ({"model": "m", "price": [float("inf"), 1]}, "finite"),
        ({"model": "m", "timeout": -1}, "seconds"),
    ],
)
def test_a_wrong_llm_config_is_refused_at_once(llm_config, said):
    with pytest.raises(ValueError, match=said) as raised:
        convo.AssistantAgent("a", llm_config=llm_config)
    assert KEY not in str(raised.value) and raised.value.__context__ is None


@pytest.mark.parametrize(
    ("model", "entry"),
    [
        ("Groq/openai/gpt-oss-120b", {"api_type": "groq", "model": "openai/gpt-oss-120b"}),
        ("ollama/qwen3:8b", {"api_type": "ollama", "model": "qwen3:8b"}),
    ],
)
def test_a_model_is_named_by_its_vendor(model, entry, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "made-up-groq-key")
    assert convo.default_config(model) == {"config_list": [entry]}


@pytest.mark.parametrize(
    ("model", "told"),
    [("gpt-4o", "as vendor/name"), ("antropic/x", "Did you mean anthropic/x"), ("mistral/x", "set MISTRAL_API_KEY")],
)
def test_a_model_that_cannot_be_used_says_what_to_change(model, told):
    with pytest.raises(convo.ConfigError, match=told):
        convo.default_config(model)


def test_the_embedded_model_stays_the_default_and_an_unused_key_is_pointed_out(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-gemini-key")
    choice = choose_model()
    assert choice.llm_config["config_list"][0]["api_type"] == "local"
    assert "to use GEMINI_API_KEY, give --model google/" in choice.source


@pytest.mark.parametrize("unfinished", [{"model": "m", "base_url": "<address>"}, {"model": "m", "base_url": "to do"}])
def test_an_entry_with_a_placeholder_for_its_address_fails_alone(drive, serve, unfinished):
    question = [{"role": "user", "content": "Hello?"}]
    both = convo.ConversableAgent("a", llm_config={"config_list": [unfinished, serve(["Hi."]).config()]})
    assert drive(both).generate_reply(question) == "Hi."
    with pytest.raises(ValueError, match="base_url is not an address"):
        drive(convo.ConversableAgent("a", llm_config=unfinished)).generate_reply(question)


def test_an_entry_with_an_address_and_no_model_fails_only_when_it_is_asked(serve):
    agent = convo.ConversableAgent("a", llm_config={"base_url": serve([]).config()["base_url"]})
    with pytest.raises(ValueError, match="no model is named"):
        agent.generate_reply([{"role": "user", "content": "Hello?"}])
