"""Tokens, limits and downloads."""

import json
import os
import re
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

import convo
from cast import assistant, proxy
from convo.runtime._errors import ConfigError
from convo.service import create_app

SECRET = "only-for-alice"


@pytest.fixture
def folders():
    return []


@pytest.fixture
def build(folders):
    def build(folder):
        folders.append(folder)
        (folder / "notes.txt").write_text(SECRET)
        return proxy(), assistant(lambda request: f"{request['messages'][-1]['content']} TERMINATE")

    return build


def test_no_route_gives_data_without_the_right_token(app, build):
    client = app(build)
    run = client.chat(SECRET, session_id="s").json()["run_id"]
    paths = httpx2.get(f"{client.url}/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/health"]
    assert len(routes) >= 12
    bodies = {"input": {"text": ""}, "completions": {"messages": [{"role": "user", "content": "Hi"}]}}
    wrong = ["", "Bearer", "Bearer wrong", f"Bearer {client.token[:-1]}", f"Basic {client.token}", client.token]
    for method, path in routes:
        assert paths[path][method]["security"]
        url = client.url + path.format(run_id=run, path="notes.txt", step=1, session_id="s")
        body = bodies.get(path.rpartition("/")[2], {"message": "Hi", "session_id": "s"}) if method == "post" else None
        for header in [*wrong, b"Bearer \xe9", None]:
            headers = {} if header is None else {"Authorization": header}
            refused = httpx2.request(
                method, url, json=body, headers=headers, params={"token": client.token}, verify=False
            )
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer"), (path, header)
            assert SECRET not in refused.text
        others = client.as_other().request(method, url, json=body)
        assert (others.status_code == 404) if "{run_id}" in path else others.is_success, path
        assert SECRET not in others.text
        assert run not in others.text
        if method == "get" and "{run_id}" in path:
            assert client.get(url).is_success
    assert client.as_other().get(f"/runs?before={run}").status_code == 404
    assert httpx2.get(f"{client.url}/health").json() == {"status": "ok"}


@pytest.mark.parametrize("tokens", [[], [" "], ["two words"], ["é"]])
def test_unusable_tokens_are_refused(build, tokens):
    with pytest.raises(ConfigError, match="token"):
        create_app(build, tokens=tokens)


def test_the_body_limit_holds_for_chunked_bodies_too(app, build, monkeypatch):
    client = app(build)
    monkeypatch.setattr(convo.limits, "request_bytes", 1000)
    body = json.dumps({"message": "x" * 1000}).encode()
    for content in (body, iter([body[:600], body[600:]])):
        refused = client.post("/chat", content=content, headers={"Content-Type": "application/json"})
        assert (refused.status_code, refused.json()["error"]["type"]) == (413, "request_entity_too_large")
        assert "CONVO_LIMIT_REQUEST_BYTES" in refused.json()["error"]["message"]
    assert client.chat("x" * 900).status_code == 200
    assert client.post("/chat", json={"task": "x"}).json()["error"]["type"] == "unprocessable_entity"


def test_the_rate_limit_is_for_each_token(app, build):
    client = app(build, requests_per_minute=1)
    assert client.get("/runs").status_code == 200
    refused = client.get("/runs")
    assert (refused.status_code, int(refused.headers["retry-after"]) > 0) == (429, True)
    assert client.as_other().get("/runs").status_code == client.get("/health").status_code == 200


def test_bad_requests_say_what_is_wrong_and_start_nothing(app, build):
    client = app(build)
    mistakes = {
        "{": "JSON",
        "{}": "message",
        '{"message": " "}': "empty",
        '{"message": "\\ud800"}': "message",
        '{"message": "Hi", "session_id": "../x"}': "session_id",
        '{"message": "Hi", "aprove": true}': "aprove",
    }
    for body, named in mistakes.items():
        refused = client.post("/chat", content=body, headers={"Content-Type": "application/json"})
        assert (refused.status_code, named in refused.json()["error"]["message"]) == (422, True), refused.text
    assert "Content-Type" in client.post("/chat", data={"message": "Hi"}).text
    assert client.get("/runs").json()["runs"] == []


def test_files_stay_inside_the_folder_and_are_inert(app, build, folders, tmp_path):
    client = app(build)
    files = f"/runs/{client.chat('Hi').json()['run_id']}/files"
    folder, outside = folders[-1], tmp_path / "outside.txt"
    outside.write_text("outside")
    for name in ("sub/é chart.png", "page.html", "x.svg", ".env", ".git/config", "OAI_CONFIG_LIST", "prod.env"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    (folder / "link").symlink_to(outside)
    (folder / "door").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    listed = [file["path"] for file in client.get(files).json()["files"]]
    assert listed == ["notes.txt", "page.html", "sub/é chart.png", "x.svg"]
    for name in listed[1:]:
        got = client.get(f"{files}/{name}")
        assert got.text == name
        assert got.headers["content-type"] == ("image/png" if name.endswith("png") else "application/octet-stream")
        assert got.headers["content-disposition"].startswith("attachment")
        assert "sandbox" in got.headers["content-security-policy"]
    refused = [
        "link",
        "door/outside.txt",
        "pipe",
        "pipe/x",
        "sub",
        ".env",
        ".git/config",
        "OAI_CONFIG_LIST",
        "prod.env",
    ]
    for name in [*refused, "%2e%2e/start-up/notes.txt", str(outside), "a%00b", "x" * 300]:
        assert client.get(f"{files}/{name}").status_code == 404, name


def test_what_is_stored_is_for_its_owner_only(app, build):
    app(build).chat("Hi")
    home = Path(".convo/service")
    assert [path for path in (home, *home.iterdir()) if path.stat().st_mode & 0o077] == []


def test_metrics_count_runs_and_name_none(app, build):
    client = app(build)

    def finished():
        text = client.get("/metrics").text
        assert not re.search(r"run_[0-9a-f]{24}", text)
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == "convo_run_statuses_total" and s.labels["status"] == "finished"
        )

    before = finished()
    client.run(client.chat("Hi").json()["run_id"])
    client.until(lambda: finished() == before + 1)
