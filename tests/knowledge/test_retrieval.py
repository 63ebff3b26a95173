import asyncio
import functools
import http.server
import json
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import convo
from cast import KEY, assistant, fenced, runner, texts
from convo.agentchat.contrib.retrieve_assistant_agent import RetrieveAssistantAgent
from convo.agentchat.contrib.retrieve_user_proxy_agent import RetrieveUserProxyAgent
from convo.knowledge import _documents
from convo.runtime._secrets import remember_secret
from convo.testing import ScriptedModel
from model_server import Fault, ModelServer
from model_server import http as http_reply
from needs import needs, needs_the_local_embedder
from sample_documents import pdf

TEAS = {f"docs/{name}.txt": f"{name} tea" for name in ("green", "black", "white")}


def librarian(docs_path="docs", options=None, kind=RetrieveUserProxyAgent, **config):
    options = {"human_input_mode": "NEVER", "code_execution_config": False, **(options or {})}
    return kind("librarian", retrieve_config={"docs_path": docs_path, **config}, **options)


def cited(agent, query, **options):
    return [document["metadata"]["source"] for document, _ in agent.retrieve_docs(query, **options)]


def prompts(agent):
    return [request["messages"][-1]["content"] for request in agent.model.requests]


@pytest.mark.parametrize("generator", [False, True])
def test_a_question_goes_with_its_passages(write, drive, generator):
    write({"docs/缓存.md": "AutoGen通过cache_seed启用缓存机制。".encode("utf-16"), "docs/other.txt": "Nothing."})
    model = ScriptedModel(["用 cache_seed。"])
    asker, problem = librarian(task="qa"), "根据文档，AutoGen的缓存机制是如何工作的？"
    opening = {"message": asker.message_generator} if generator else {}
    result = drive(asker).initiate_chat(
        RetrieveAssistantAgent("a", llm_config=model.llm_config), problem=problem, **opening
    )
    asked = model.requests[0]["messages"][-1]["content"]
    assert "[缓存.md]\nAutoGen通过cache_seed启用缓存机制。" in asked
    assert asked.endswith(problem)
    assert "Nothing" not in asked
    assert (result.summary, result.stop_reason) == ("用 cache_seed。", "terminated")


def test_update_context_swaps_in_the_next_passages(write, drive):
    write(TEAS)
    asker = librarian(customized_prompt="{input_question}: {input_sources}")
    helper = assistant(["Hello.", "UPDATE CONTEXT", "Sorry. **Update context**", "White."])
    drive(asker).initiate_chat(helper, message="Hi.")
    result = drive(asker).initiate_chat(helper, problem="green tea", n_results=1, clear_history=False)
    assert prompts(helper)[1:] == [f"green tea: {name}.txt" for name in ("green", "black", "white")]
    assert texts(helper.model.requests[-1]["messages"][1:]) == ["Hi.", "Hello.", "green tea: white.txt"]
    assert result.summary == "White."


@pytest.mark.parametrize(
    ("config", "files", "calls"), [({}, 3, 3), ({}, 30, 10), ({"update_context": False}, 3, 1)], ids=str
)
def test_asking_for_more_comes_to_an_end(write, config, files, calls):
    write({f"docs/{n}.txt": f"tea {n}" for n in range(files)})
    helper = assistant(lambda request: "UPDATE CONTEXT")
    librarian(context_max_tokens=1, **config).initiate_chat(helper, problem="tea")
    assert len(set(prompts(helper))) == len(prompts(helper)) == calls


def test_a_partial_answer_is_followed_up(write):
    write({"docs/a.txt": "The founder was Ada.", "docs/b.txt": "Ada came from Lisbon."})
    helper = assistant(["It was Ada.", "Answer: Lisbon."])
    result = librarian(customized_answer_prefix="answer:").initiate_chat(helper, problem="The founder's town?")
    assert ["Lisbon" in prompt for prompt in prompts(helper)] == [False, True]
    assert len(result.chat_history) == 4


def test_chats_at_once_keep_their_own_questions(write):
    write({f"docs/{drink}{n}.txt": f"{drink} {n}" for drink in ("tea", "rum") for n in range(2)})
    asker, helpers = librarian(), {drink: assistant(["UPDATE CONTEXT", "Done."]) for drink in ("tea", "rum")}

    async def both():
        await asyncio.gather(*(asker.a_initiate_chat(h, problem=d, n_results=1) for d, h in helpers.items()))

    asyncio.run(both())
    assert all(f"[{drink}1.txt]" in prompts(helper)[1] for drink, helper in helpers.items())


def test_code_in_an_answer_runs(write):
    write(TEAS)
    asker = librarian(options={"code_execution_config": {"work_dir": "work"}}, task="code")
    helper = RetrieveAssistantAgent("a", llm_config=ScriptedModel([fenced("print(6 * 7)")]).llm_config)
    result = asker.initiate_chat(helper, problem="tea")
    assert "42" in result.summary
    assert result.stop_reason == "terminated"


def test_code_in_a_document_does_not_run_in_a_group(write):
    write({"docs/a.md": "Brew tea:\n" + fenced("open('ran', 'w')")})
    asker, helper = librarian(), assistant(["Boil water."])
    group = convo.GroupChat([asker, runner(), helper], [], max_round=3, speaker_selection_method="round_robin")
    asker.initiate_chat(convo.GroupChatManager(group), problem="tea")
    assert "open('ran', 'w')" in group.messages[0]["content"]
    assert texts(group.messages)[1:] == ["", "Boil water."]


def test_retrieval_as_a_tool(write):
    write(TEAS)
    asker = librarian()
    assert "[green.txt]" in asker.message_generator(asker, None, {"problem": "green tea", "n_results": 1})
    assert asker._check_update_context("UPDATE CONTEXT") == (True, False)
    assert "[black.txt]" in asker._generate_retrieve_user_reply("UPDATE CONTEXT")[1]


def test_pages_are_cited(write):
    write({"docs/rules.pdf": pdf("Wear a helmet.", "Lock the gate.")})
    assert "[rules.pdf, page 2]\nLock the gate." in librarian().generate_init_message(problem="gate")


def test_files_folders_and_lists_have_indexes_of_their_own(write):
    write({"a/x.txt": "tea", "a/deep/y.md": "tea", "a/z.odd": "tea", "b/x.txt": "tea two"})
    assert cited(librarian("a"), "tea") == ["x.txt", "deep/y.md"]
    assert cited(librarian("a"), "two") == []
    assert cited(librarian("a", recursive=False), "tea") == ["x.txt"]
    assert cited(librarian("a", custom_text_types=[".ODD"]), "tea") == ["z.odd"]
    assert cited(librarian(Path("a/z.odd")), "tea") == ["z.odd"]
    assert cited(librarian(["a/x.txt", "b", "b/x.txt"]), "tea") == ["a/x.txt", "b/x.txt"]
    assert cited(librarian(["a", "b"]), "tea", search_string="two") == ["b/x.txt"]


def test_only_changed_files_are_read_again(write, monkeypatch):
    write(TEAS)
    asker = librarian()
    assert len(cited(asker, "tea")) == 3
    seen, read = [], _documents.read_pages
    monkeypatch.setattr(_documents, "read_pages", lambda data, *rest: seen.append(data) or read(data, *rest))
    Path("docs/black.txt").unlink()
    write({"docs/green.txt": "green peas", "docs/red.txt": "red tea"})
    assert sorted(cited(librarian(), "tea")) == sorted(cited(asker, "tea")) == ["red.txt", "white.txt"]
    assert seen == [b"green peas", b"red tea"]


def test_an_unreadable_file_is_named_and_skipped(write, monkeypatch):
    monkeypatch.setattr(convo.limits, "document_bytes", 1000)
    write(TEAS)
    asker = librarian()
    cited(asker, "tea")
    bad = {
        "bad.pdf": "tea",
        "bad.docx": "tea",
        "old.doc": "tea",
        "green.txt": bytes(range(256)),
        "big.md": "tea " * 999,
    }
    write({f"docs/{name}": content for name, content in bad.items()})
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert cited(asker, "tea") == cited(asker, "tea") == ["black.txt", "white.txt"]
    said = dict(str(each.message).removeprefix("Skipped ").split(": ", 1) for each in caught)
    assert said.keys() == bad.keys()
    assert len(caught) == len(bad)
    assert "convo.limits.document_bytes" in said["big.md"]


def test_other_encodings_can_be_named(write):
    write({"docs/a.txt": "Schůze začíná v pondělí.".encode("cp1250"), "docs/b.txt": "Schůze končí."})
    assert sorted(cited(librarian(encodings=["Windows-1250"]), "schůze")) == ["a.txt", "b.txt"]
    with pytest.warns(UserWarning, match="Skipped a.txt: it is not utf-8 text"):
        assert cited(librarian(encodings=["UTF-8"]), "schůze") == ["b.txt"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps({"menu": ["绿茶", "First line\nsencha 🍵"]})),
        ("a.jsonl", json.dumps({"id": 1}) + "\n" + json.dumps({"name": "绿茶\tsencha 🍵"}) + '\n{"cut": "sho'),
        ("a.json", "// exported\n" + json.dumps({"body": json.dumps({"name": "绿茶\nsencha 🍵"})})),
        ("a.yaml", yaml.safe_dump({"name": "é " * 60 + "绿茶\nsencha 🍵"})),
        ("a.xml", "<tea>绿茶 sencha 🍵</tea>".encode("ascii", "xmlcharrefreplace")),
    ],
    ids=["json", "lines", "nested", "yaml", "xml"],
)
def test_escaped_characters_are_found(write, name, text):
    write({f"docs/{name}": text})
    for word in ("绿茶", "sencha"):
        [(document, _)] = librarian().retrieve_docs(word)
        assert "sencha 🍵" in document["content"]


def test_a_splitter_of_ones_own_gets_json_that_it_can_parse(write):
    write({"docs/a.json": json.dumps(['the "green"\ntea', "coffee"])})
    [(document, _)] = librarian(custom_text_split_function=json.loads).retrieve_docs("tea")
    assert document["content"] == 'the "green"\ntea'


def test_keys_stay_out_of_the_index(write):
    remember_secret(KEY)
    write({"a.txt": f"tea {KEY}", "OAI_CONFIG_LIST.json": '["tea"]', ".env": "tea", ".git/b.txt": "tea"})
    assert [document["content"] for document, _ in librarian(".").retrieve_docs("tea")] == ["tea [key hidden]"]


def test_a_url_is_fetched_and_kept(write, tmp_path):
    write({"site/menu.html": "<p>green tea</p>"})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/menu.html"
        [(document, _)] = librarian(f"{url}?token=hush").retrieve_docs("tea")
        Path("site/menu.html").unlink()
        with pytest.warns(UserWarning, match="answered 404"):
            [source] = cited(librarian(f"{url}?token=hush"), "tea")
        server.shutdown()
    assert document["content"] == "green tea"
    assert source.startswith(url)
    assert "hush" not in source


@pytest.mark.filterwarnings("error")
def test_autogens_keys_are_accepted(write, monkeypatch):
    monkeypatch.setenv("CONVO_HOME", "home")
    write({"docs/a.txt": "green tea|black tea"})
    config = {
        "vector_db": "chroma",
        "chunk_token_size": 2000.0,
        "get_or_create": True,
        "overwrite": True,
        "client": None,
    }
    asker = librarian(collection_name="my/teas", custom_text_split_function=lambda text: text.split("|"), **config)
    assert len(cited(asker, "tea")) == 2
    assert len(cited(librarian(None, collection_name="my/teas"), "tea")) == 2
    assert set(Path().iterdir()) == {Path("docs"), Path("home")}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"vector_db": "pgvector", "db_config": {"connection_string": "x"}}, "override retrieve_docs"),
        ({"embedding_model": "all-mpnet-base-v2"}, "keyword only"),
        ({"distance_threshold": 0.5}, "no effect"),
        ({"chunk_size": 5}, "ignores .'chunk_size'."),
    ],
)
def test_keys_that_cannot_apply_are_explained(write, config, message):
    write(TEAS)
    with pytest.warns(UserWarning, match=message):
        assert cited(librarian(**config), "green") == ["green.txt"]


@pytest.mark.parametrize(
    ("config", "problem", "message"),
    [
        ({"docs_path": "nowhere"}, "tea", "nowhere, which does not exist"),
        ({"docs_path": None}, "tea", "no docs_path"),
        ({"docs_path": 3}, "tea", "a file, a folder"),
        ({"custom_text_types": ["pdf"]}, "tea", "holds no documents"),
        ({"encodings": ["klingon"]}, "tea", "unknown encoding: klingon"),
        ({"task": "chat"}, "tea", "'task' is wrong"),
        ({"chunk_token_size": 0}, "tea", "greater than 0"),
        ({"customized_prompt": "{question}"}, "tea", "input_question"),
        ({"custom_text_split_function": str.upper}, "tea", "list of strings"),
        ({}, " ", "Give the question"),
    ],
)
def test_mistakes_are_explained(write, config, problem, message):
    write(TEAS)
    with pytest.raises(convo.ConvoError, match=message):
        librarian(**config).initiate_chat(assistant([]), problem=problem)


@pytest.mark.parametrize("results", [[[({"id": 7, "content": "own"}, 0.1)]], {"ids": [["7"]], "documents": [["own"]]}])
def test_a_subclass_may_search_elsewhere(drive, results):
    class Own(RetrieveUserProxyAgent):
        def retrieve_docs(self, problem, n_results=20, search_string=""):
            self._results = results

    helper = assistant(["Done."])
    drive(librarian(None, kind=Own)).initiate_chat(helper, problem="tea")
    assert "[7]\nown" in prompts(helper)[0]


def test_a_resumed_run_sees_the_passages_that_it_saw(write, drive):
    def program(script):
        with convo.durable("run"):
            return drive(librarian()).initiate_chat(assistant(script), problem="tea", n_results=2)

    write(TEAS)
    with pytest.raises(OSError, match="crash"):
        program(["UPDATE CONTEXT", OSError("crash")])
    write(dict.fromkeys(TEAS, "coffee"))
    assert "white tea" in program(["White."]).chat_history[0]["content"]


class EmbeddingServer(ModelServer):
    async def respond(self, path, raw):
        if path != "/v1/embeddings":
            return http_reply(404, b"{}")
        inputs = json.loads(raw)["input"]
        rows = [{"index": n, "embedding": [float("green" in t or "matcha" in t), 0.1]} for n, t in enumerate(inputs)]
        return http_reply(200, json.dumps({"data": rows[::-1], "usage": {"prompt_tokens": 1000}}).encode())


def test_an_endpoint_embeds_and_is_paid_for(write, drive, events):
    write(TEAS)
    with EmbeddingServer([]) as server, convo.budget(usd=1000) as budget, convo.durable("run"):
        asker = librarian(embedding_model=server.config("embedder", price=1), distance_threshold=0.5)
        result = drive(asker).initiate_chat(assistant(["Green."]), problem="matcha")
    assert asker._doc_contents == ["green tea"]
    cost = result.cost["usage_including_cached_inference"]
    assert (cost["embedder"]["cost"], budget.spent.usd) == (2, pytest.approx(cost["total_cost"]))
    assert [details["model"] for name, details in events if name == "model_call_finished"].count("embedder") == 2


@pytest.mark.parametrize("reply", [Fault(401, f"bad key {KEY}"), Fault(200, body=b"[]")])
def test_an_endpoints_failure_holds_no_key(write, serve, reply):
    write(TEAS)
    with pytest.raises(convo.ModelError, match="No embeddings came from embedder") as caught:
        cited(librarian(embedding_model=serve([reply]).config("embedder", api_key=KEY)), "tea")
    assert KEY not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(("python", "advice"), [((3, 14), r"pip install .*\[rag\]"), ((3, 15), "Use Python 3.14")])
def test_an_install_command_for_onnxruntime_is_given_only_where_it_would_help(write, monkeypatch, python, advice):
    write(TEAS)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr("convo.knowledge._embedders.sys", SimpleNamespace(version_info=python))
    with pytest.raises(convo.MissingExtraError, match=advice):
        cited(librarian(embedding_model="all-MiniLM-L6-v2"), "tea")


@pytest.mark.slow
def test_the_local_model_finds_what_keywords_miss(write):
    needs_the_local_embedder()
    from huggingface_hub import constants

    is_cached = Path(constants.HF_HUB_CACHE, "models--Xenova--all-MiniLM-L6-v2").exists()
    may_fetch = os.environ.get("CONVO_TESTS_REQUIRE_ALL") == "1"
    needs("all-MiniLM-L6-v2", None if is_cached or may_fetch else "it has not been downloaded")
    write({"docs/a.txt": "Invoices are paid within thirty days.", "docs/b.txt": "Dogs must be kept on a lead. " * 99})
    assert cited(librarian(), "May I bring my puppy?") == []
    asker = librarian(embedding_model="all-MiniLM-L6-v2", chunk_token_size=2000)
    assert cited(asker, "May I bring my puppy?") == ["b.txt", "a.txt"]
    assert cited(asker, "When do bills get settled?") == ["a.txt", "b.txt"]
