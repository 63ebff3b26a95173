"""Reading a team file: what is accepted, and what each mistake is told."""

import json
import traceback
from pathlib import Path

import pytest
import yaml

import convo
from cast import KEY, ROOT
from convo.teams import load_team

PAIR = """\
agents:
  - name: user
    type: user_proxy
  - name: bot
"""
MODEL = {"model": "unused"}


def written(text, name="team.yaml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def refusal(text, name="team.yaml", kind=convo.ConfigError):
    with pytest.raises(kind) as caught:
        load_team(written(text, name)).build()
    return caught.value


@pytest.fixture(autouse=True)
def default_model(monkeypatch):
    monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([MODEL]))


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("    system_mesage: Hi",
         "line 5, agents[1].system_mesage: there is no such field. Did you mean 'system_message'?"),
        ("llm_config: {}", "line 5, llm_config: there is no such field. Did you mean 'model'?"),
        ("limits:\n  colour:", "line 6, limits.colour: there is no such field. The choices are: max_turns, max_r"),
        ("model:\n  model: m\n  temprature: 0", "line 7, model.temprature: there is no such field. Did you mean 'temp"),
        ("  - description: Nameless", "line 5, agents[2].name: this field is required."),
        ("  - name: bot", "line 5, agents[2].name: an earlier agent has this name."),
        ("  - just text", "line 5, agents[2]: this must be a mapping"),
        ("    type: robot", "line 5, agents[1].type: this must be 'assistant' or 'user_proxy'."),
        ("    type: user_proxy", "line 1, agents: a team needs an assistant."),
        ("    runs_code: yes", "line 5, agents[1].runs_code: only an agent with `type: user_proxy`"),
        ("    description: [a]", "line 5, agents[1].description: this must be text."),
        ("    name: again", "line 5: 'name' is given twice, first on line 4."),
        ("    mcp_servers: files", "line 5, agents[1].mcp_servers: there is no such server"),
        ("mcp_servers:\n  files: {command: a}", "line 6, mcp_servers.files: no agent uses this server."),
        ("mcp_servers:\n  files:\n    args: [a]", "line 6, mcp_servers.files: give a command"),
        ("limits:\n  max_turns: many", "line 6, limits.max_turns: this must be a whole number."),
        ("limits:\n  max_turns: true", "line 6, limits.max_turns: this must be a whole number."),
        ("limits:\n  max_turns: 0", "line 6, limits.max_turns: this must be greater than 0."),
        ("limits:\n  max_rounds: 3", "line 6, limits.max_rounds: this team is a pair"),
        ("selection: auto\nlimits:\n  max_turns: 3", "line 7, limits.max_turns: this team is a group"),
        ("model:\n  temperature: inf", "line 6, model.temperature: this must be a finite number."),
        ("executor: cloud", "line 5, executor: this must be 'default'"),
        ("selection:\n  transitions:\n    user:\n      - bots",
         "line 8, selection.transitions.user[0]: there is no such agent. Did you mean 'bot'?"),
        ("selection:\n  transitions:\n    bot: user", "line 6, selection.transitions: say who follows"),
        ("selection:\n  must_pass: bot", "line 6, selection.must_pass: there is no such user proxy"),
        ("model:\n  model: m\n  base_url: localhost", "line 7, model.base_url: it must start with http"),
        ("model:\n  model: m\n  file: list.json", "line 7, model.file: give only one of"),
        ("model:\n  filter: {model: other}", "line 6, model.filter: no entry matches. The models are: unused"),
        ("model:\n  model: m\n  api_key: ${NOT_SET}", "line 7, model.api_key: the environment variable NOT_SET is not"),
        ("executor:\n  env:\n    A: ${NOT_SET}", "line 7, executor.env.A: the environment variable NOT_SET is not"),
        ("    tools:\n      - search", "line 6, agents[1].tools[0]: name a function, as in"),
        ("    tools:\n      - absent.py:f", "line 6, agents[1].tools[0]: there is no file"),
        ("    tools:\n      - json:lods", "line 6, agents[1].tools[0]: importing it failed with AttributeError"),
        ("    tools:\n      - math.pi", "line 6, agents[1].tools[0]: this is not a function"),
        ("    description: Note: this", "line 5: mapping values are not allowed"),
        ("\tdescription: Tab", "line 5: this line is indented with a tab."),
        ("description:\xa0Pasted\n\n# Note\nlimits: {}", "line 5: this line has a no-break space"),
        ("```", "line 5: this is a Markdown fence."),
        ("    description: \x07", "line 5: there is a control character"),
        ("    description: *bold", "line 5: this alias has no finished anchor"),
        ("model: &m [*m]", "line 5: this alias has no finished anchor"),
        ("model: !!python/name:os.getcwd", "line 5: a team file takes no tags."),
        ("---\nagents: []", "line 6: a second document"),
    ],
)  # fmt: skip
def test_a_mistake_names_the_file_the_line_and_the_field(more, expected):
    assert str(refusal(PAIR + more)).startswith(f"team.yaml, {expected}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n\t"agents": [\n\t\t{"name": "a",\n\t\t "typ": "b"}]}', "line 4, agents[0].typ: there is no such field."),
        ('{"agents": [],\n// comment\n"agents": []}', "line 3: 'agents' is given twice, first on line 1."),
        ('{"agents":\n[{"name": "a"} {}]}', "line 2, column 16"),
        ("[]", "line 1: this must be a mapping"),
        ("", "line 1: there is nothing here yet."),
    ],
)
def test_json_mistakes_have_lines_too(text, expected):
    assert str(refusal(text, "team.json")).startswith(f"team.json, {expected}")


def test_a_file_that_is_missing_or_empty():
    with pytest.raises(FileNotFoundError, match=r"no team file at .*absent\.yaml"):
        load_team("absent.yaml")
    assert "line 1: there is nothing here yet" in str(refusal("# Later.\n"))
    assert "line 6, model.file: There is no config list" in str(refusal(PAIR + "model:\n  file: absent"))


@pytest.mark.parametrize(
    "more",
    [
        "model: {model: m, api_key:KEY}",
        "model: {model: m, KEY: a}",
        "model: {KEY: a, KEY: a}",
        "model:\n  apikey: KEY",
        "model:\n  api_key: [KEY]",
        "model:\n  api_key: 'KEY",
        "model:\n  api_key: KEY: a",
        "model:\n  api_key: *KEY",
        "model:\n  api_key: !KEY",
        "model:\n  base_url: KEY",
        "model:\n  timeout: KEY",
        "model:\n  api_type: KEY",
        "    mcp_servers: [KEY]",
    ],
)
def test_an_error_never_shows_a_key(more):
    key = "sk-" + "never-seen-before-0123456789"
    assert key not in "".join(traceback.format_exception(refusal(PAIR + more.replace("KEY", key))))


def test_the_description_does_not_show_its_keys():
    described = load_team(written(f"{PAIR}model: {{model: m, api_key: {KEY}}}"))
    assert KEY not in repr(described) + repr(vars(described))


def test_scalars_are_what_their_field_takes():
    text = """
model: {model: 3.10, api_key: 0123, api_version: 2024-06-01, stream: no, max_tokens: 010, extra_body: {a: on, b: 2, c: false, d: "2"}}
agents:
  - {name: no, type: user_proxy, runs_code: off, human_input_mode: NEVER}
  - {name: on, description: 12:30, system_message: yes}
"""  # noqa: E501
    user, bot = load_team(written(text)).build().agents.values()
    assert (user.name, user.code_executor, user.human_input_mode) == ("no", None, "NEVER")
    assert (bot.name, bot.description, bot.system_message) == ("on", "12:30", "yes")
    assert bot.llm_config["config_list"] == [
        {
            "model": "3.10",
            "api_key": "0123",
            "api_version": "2024-06-01",
            "stream": False,
            "max_tokens": 10,
            "extra_body": {"a": "on", "b": 2, "c": False, "d": "2"},
        }
    ]


def test_anchors_and_merges():
    text = PAIR + "  - &critic {name: first, system_message: Object.}\n  - <<: *critic\n    name: second\n"
    agents = load_team(written(text)).build().agents
    assert agents["first"].system_message == agents["second"].system_message == "Object."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["team.yml", "team.JSON"])
def test_the_same_team_however_it_was_saved(name, encoding):
    original = ROOT / "configs/code_review.yaml"
    data = yaml.safe_load(original.read_text()) | {"description": "审查 😀"}
    text = json.dumps(data, indent="\t") if name.endswith("JSON") else yaml.safe_dump(data, allow_unicode=True)
    saved = load_team(written(text.replace("\n", "\r\n"), name, encoding))
    assert saved._schema.model_dump() == load_team(original)._schema.model_dump() | {"description": "审查 😀"}


def nested_aliases(levels, width):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * width}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("team.yaml", PAIR + "#" * 2**20, "config_bytes"),
        ("team.yaml", nested_aliases(12, 10), "config_bytes"),
        ("team.yaml", nested_aliases(60, 1), "config_depth"),
        ("team.yaml", "[" * 100_000, "config_depth"),
        ("team.json", "[" * 100_000, "config_depth"),
    ],
    ids=["size", "wide aliases", "deep aliases", "deep yaml", "deep json"],
)
def test_limits(name, text, limit):
    assert limit in str(refusal(text, name, convo.LimitError))


def test_a_limit_can_be_raised(monkeypatch):
    monkeypatch.setattr(convo.limits, "config_bytes", 2**22)
    assert len(load_team(written(f"{PAIR}description: {'x' * 2**21}")).description) == 2**21
