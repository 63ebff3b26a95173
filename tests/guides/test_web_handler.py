"""A sync chat inside an async web handler, where nobody is at a keyboard."""

import io
import json
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel

import convo
from cast import fenced

app = FastAPI()


class Job(BaseModel):
    message: str


@app.post("/jobs")
async def run_job(job: Job):
    config_list = convo.config_list_from_json("OAI_CONFIG_LIST")
    helper = convo.AssistantAgent("helper", llm_config={"config_list": config_list})
    user = convo.UserProxyAgent("user", code_execution_config={"work_dir": "scratch"})
    result = user.initiate_chat(helper, message=job.message)
    return {"summary": result.summary, "cost": result.cost}


@pytest.fixture
def post(serve, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())

    def request(script):
        Path("OAI_CONFIG_LIST").write_text(json.dumps([serve(script).config(price=[1, 2])]))
        with TestClient(app) as client:
            return client.post("/jobs", json={"message": "Go"}).raise_for_status().json()

    return request


def test_handler_runs_the_code_and_returns_summary_and_cost(post, capsys):
    answer = post([fenced("open('proof', 'w').write('ran')"), "Done. TERMINATE"])
    assert (answer["summary"], Path("scratch/proof").read_text()) == ("Done. ", "ran")
    assert answer["cost"]["usage_including_cached_inference"]["total_cost"] == pytest.approx(0.24)
    assert capsys.readouterr().out.count("Input is closed") == 1


def test_handler_returns_when_the_model_never_says_the_stop_word(post):
    assert post(lambda body: "Anything else?")["summary"] == "Anything else?"
