"""The service under a prefix in the user's own app, and called from other sites' pages."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import openai
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import convo
from cast import assistant, command, fenced, proxy
from convo.runtime._context import ContextVariables
from convo.service import create_app

SITE = "https://app.example.com"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,idempotency-key"}


def writer(folder):
    def script(request):
        return "Done. TERMINATE" if request["messages"][2:] else fenced("open('a b.txt', 'w').write('hello')")

    user = convo.UserProxyAgent("user", code_execution_config={"work_dir": folder, "use_docker": False})
    return user, assistant(script)


def greeter(folder):
    return proxy(), assistant(lambda request: "Hello. TERMINATE")


def test_a_mounted_run_is_approved_streamed_and_downloaded(app):
    client = app(writer, mount_at="/api/team")
    waiting = client.chat("Write.", approve=True).json()
    run = waiting["run_id"]
    assert f"POST /api/team/runs/{run}/input" in waiting["response"]
    client.answer(run, "").raise_for_status()
    assert client.said(run)[-1] == "Done. TERMINATE"
    assert client.get(f"/runs/{run}/files/a b.txt").text == "hello"
    assert "GET /api/team/runs" in client.get("/runs/other").json()["error"]["message"]
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key=client.token) as sdk:
        assert [model.id for model in sdk.models.list()] == ["team"]


@pytest.mark.parametrize("prefix", ["/team", "/page", "/h"])
def test_the_guard_and_the_schema_follow_the_prefix(app, prefix):
    client = app(greeter, mount_at=prefix)
    paths = {"/": 200, "/page/main.js": 200, "/health": 200, "/runs": 401, "/metrics": 401, "/other": 401}
    assert {path: httpx2.get(client.url + path).status_code for path in paths} == paths
    assert httpx2.get(client.url).headers["location"] == f"{client.url}/"
    schema = httpx2.get(f"{client.url}/openapi.json").json()
    assert schema["servers"] == [{"url": prefix}] and "/chat" in schema["paths"]
    assert client.post("/chat", content=b" " * 10, headers={"Content-Type": "application/json"}).status_code == 422


def test_first_requests_share_one_start_and_a_restart_finds_their_runs(app):
    folders = []
    client = app(lambda folder: folders.append(folder.name) or writer(folder), mount_at="/team")
    assert not folders
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: client.start(approve=True), range(4)))
    assert {client.stopped(run)["status"] for run in runs} == {"waiting"} and folders.count("start-up") == 1
    client = app(writer, mount_at="/team")
    client.answer(runs[0], "").raise_for_status()
    assert client.stopped(runs[0])["status"] == "finished"


def test_the_host_can_run_the_lifespan(app):
    folders = []
    client = app(
        lambda folder: folders.append(folder.name) or greeter(folder),
        mount_at="/team",
        host_options=lambda service: {"lifespan": service.router.lifespan_context},
    )
    assert folders == ["start-up"] and client.chat("Hi.").json()["response"] == "Hello."
    assert folders.count("start-up") == 1


def test_a_failed_start_is_logged_and_only_a_token_tries_it_again(app, caplog):
    teams = iter([writer, greeter, greeter])
    client = app(lambda folder: next(teams)(folder), mount_at="/team", allow_unisolated=False)
    refusals = [httpx2.get(f"{client.url}/health") for _ in range(2)]
    assert [each.status_code for each in refusals] == [503, 503] and "isolation" not in refusals[0].text
    assert caplog.text.count("allow_unisolated=True") == 1
    assert client.chat("Hi.").json()["response"] == "Hello." and client.get("/health").status_code == 200


def test_a_test_client_with_no_lifespan_gets_a_generated_token_and_answers(monkeypatch, capsys):
    monkeypatch.delenv("CONVO_API_TOKENS")
    (host := FastAPI()).mount("/team", create_app(greeter))
    client = TestClient(host)  # each request has an event loop of its own
    assert [client.get("/team/runs").status_code for _ in range(2)] == [401, 401]
    [token] = re.findall(r"was made: (\S+)", capsys.readouterr().err)
    client.headers["Authorization"] = f"Bearer {token}"
    assert client.post("/team/chat", json={"message": "Hi."}).json()["response"] == "Hello."
    assert len(client.get("/team/runs").json()["runs"]) == 1


@pytest.mark.parametrize("mount_at", ["", "/team"])
def test_an_allowed_origin_passes_preflight_and_still_needs_a_token(app, mount_at):
    client = app(greeter, mount_at=mount_at, allow_origins=["HTTPS://App.example.com:443/"])
    url = f"{client.url}/chat"
    assert httpx2.options(url, headers=PREFLIGHT | {"Origin": SITE}).status_code == 200
    refused = httpx2.post(url, headers={"Origin": SITE}, json={"message": "Hi."})
    assert refused.status_code == 401 and refused.headers["Access-Control-Allow-Origin"] == SITE
    assert "Retry-After" in refused.headers["Access-Control-Expose-Headers"]
    other = httpx2.options(url, headers=PREFLIGHT | {"Origin": f"{SITE}.example.org"})
    assert other.status_code == 400 and "Access-Control-Allow-Origin" not in other.headers
    assert httpx2.options(url, headers={"Origin": SITE}).status_code == 401


@pytest.mark.parametrize(("given", "allowed"), [((), None), ("*", "*"), (SITE, SITE)])
def test_no_origin_is_allowed_unless_given(given, allowed):
    response = TestClient(create_app(greeter, allow_origins=given)).options(
        "/chat", headers=PREFLIGHT | {"Origin": SITE}
    )
    assert response.headers.get("Access-Control-Allow-Origin") == allowed


@pytest.mark.parametrize("origin", ["app.example.com", f"{SITE}/chat", "https://*.example.com", "", "null", None])
def test_what_is_not_an_origin_is_refused(origin):
    with pytest.raises(ValueError, match="is not an origin"):
        create_app(greeter, allow_origins=[origin])


def test_the_command_takes_origins(process, configure):
    configure([])
    Path("team.yaml").write_text("agents: [{name: helper}, {name: user, type: user_proxy}]\nexecutor: local")
    options = ["--team", "team.yaml", "--allow-unisolated", "--allow-origin", SITE, "--allow-origin"]
    client = process(*options, "http://localhost:5173")
    for origin in (SITE, "http://localhost:5173"):
        assert httpx2.options(f"{client.url}/runs", headers=PREFLIGHT | {"Origin": origin}).status_code == 200
    refused = command("serve", *options, "localhost")
    assert refused.returncode == 1 and "is not an origin" in refused.stderr


def test_a_session_keeps_its_context_and_an_edited_team_adds_to_it(app):
    def counter(**first_values):
        def build(folder):
            context = ContextVariables(first_values)
            user = proxy()
            helper = assistant(lambda _: context.set("turns", context["turns"] + 1) or f"{context.data} TERMINATE")
            user.context_variables = helper.context_variables = context
            return user, helper

        return build

    assert app(counter(turns=0)).chat("Go.", session_id="s").json()["response"] == "{'turns': 1}"
    assert app(counter(turns=0, new=1)).chat("Go.", session_id="s").json()["response"] == "{'turns': 2, 'new': 1}"
