"""Files that earlier releases wrote. Never make them again: add a folder for each new format instead."""

import shutil
from pathlib import Path

import pytest

from cast import proxy
from convo.knowledge import RetrieveUserProxyAgent, TeachableAgent
from convo.knowledge._database import FORMAT
from convo.testing import ScriptedModel, tool_call


@pytest.fixture(params=range(1, FORMAT + 1))
def saved(request):
    return shutil.copytree(Path(__file__).parent / f"fixtures/format-{request.param}", "saved")


def test_an_index_opens_with_its_vectors(saved):
    def by_topic(texts):
        return [["library" in text or "books" in text, 0.1] for text in texts]

    def best(query, **config):
        config |= {"collection_name": "sample", "db_config": {"path": saved}}
        return RetrieveUserProxyAgent(retrieve_config=config).retrieve_docs(query)[0][0]["metadata"]["source"]

    by_topic.name = "by_topic"
    before = {file: file.read_bytes() for file in Path(saved).iterdir()}
    assert [best("缓存"), best("opening"), best("books", embedding_function=by_topic)] == [
        "缓存.txt",
        *["hours.md"] * 2,
    ]
    assert before == {file: file.read_bytes() for file in Path(saved).iterdir()}


def test_memories_open(saved):
    model = ScriptedModel(["{}", tool_call("greet", name="张三"), "TERMINATE"])
    agent = TeachableAgent(llm_config=model.llm_config, teach_config={"path_to_db_dir": saved})
    proxy().initiate_chat(agent, message="Greet my city.")
    _, asked, _, result = model.requests[-1]["messages"]
    assert "The user lives in Lisbon." in asked["content"]
    assert result["content"] == "你好，张三！"
