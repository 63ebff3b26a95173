"""A team's default assistant is told whether its variables last."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

import convo
from convo.teams import load_team
from needs import needs

PAIR = [{"name": "user", "type": "user_proxy"}, {"name": "assistant"}]
KERNEL = {"type": "jupyter", "sandbox": False}


def team_of(server, **settings):
    needs("ipykernel", None if find_spec("ipykernel") else "install the dev extra")
    Path("team.json").write_text(json.dumps({"agents": PAIR, "executor": KERNEL} | settings))
    return load_team("team.json").build(llm_config=server.config(), unattended=True)


def told(server):
    return server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("settings", [{}, {"agents": [*PAIR, {"name": "critic"}], "selection": "round_robin"}])
def test_with_a_kernel_variables_stay(serve, settings):
    with team_of(server := serve(["TERMINATE"]), **settings) as team:
        team.run("Go.", silent=True)
    assert "earlier blocks stay" in told(server) and "Do not count on" not in told(server)
    assert team.agents["assistant"].system_message == convo.AssistantAgent.DEFAULT_SYSTEM_MESSAGE


@pytest.mark.parametrize(("executor", "edition"), [({"type": "local"}, 4), (KERNEL, 3)])
def test_other_executors_and_older_runs_keep_the_default(serve, monkeypatch, executor, edition):
    monkeypatch.setattr("convo.runtime._gate.PROMPT_EDITION", edition)
    with team_of(server := serve(["TERMINATE"]), executor=executor) as team:
        team.run("Go.", silent=True)
    assert told(server) == convo.AssistantAgent.DEFAULT_SYSTEM_MESSAGE


def test_agents_in_no_team_keep_the_default(serve):
    (team := team_of(server := serve(["TERMINATE"]))).close()
    team.agents["user"].initiate_chat(team.agents["assistant"], message="Go.", silent=True)
    assert told(server) == convo.AssistantAgent.DEFAULT_SYSTEM_MESSAGE
