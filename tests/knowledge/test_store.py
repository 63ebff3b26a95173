import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convo
from convo.coding._hidden import hidden_paths
from convo.knowledge._database import StoreError
from convo.knowledge._store import Store


def store_of(*texts, **options):
    store = Store(**options)
    store.replace("notes", texts)
    return store


def found(store, query, *args, **options):
    return [passage.text for passage in store.search(query, *args, **options)]


def by_topic(*topics):
    """An embedder with an axis for each group of words."""

    def embed(texts):
        embed.seen += texts
        return [[sum(word in text for word in topic.split()) for topic in topics] for text in texts]

    embed.seen = []
    return embed


def test_add_replace_and_remove_by_source():
    store = Store()
    store.add("a", "red apples", {"page": 2})
    store.add("a", "green apples")
    store.replace("b", [("apple pie", {"hot": True})], stamp="v1")
    assert [(p.text, p.metadata) for p in store.passages("a")] == [("red apples", {"page": 2}), ("green apples", {})]
    assert found(store, "apple", source="b") == ["apple pie"]
    assert found(store, "apple", containing="green") == ["green apples"]
    store.replace("b", ["plum pie"], stamp="v2")
    assert store.remove("a") == 2
    assert (found(store, "apple"), found(store, "plums"), store.sources()) == ([], ["plum pie"], {"b": "v2"})


def test_a_failed_replacement_keeps_the_old_texts():
    store = store_of("old")
    with pytest.raises(TypeError):
        store.replace("notes", ["new", ("newer", {"not JSON": object()})])
    assert [passage.text for passage in store.passages()] == ["old"]


@pytest.mark.parametrize(
    "query", ['"cats', "cats NOT dogs", "NEAR(cats", "text: cats*", "-cats ^", "cats\0\ud800'; --"]
)
def test_a_query_is_only_text(query):
    assert found(store_of("cats and dogs", "fish"), query) == ["cats and dogs"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(st.characters(), max_size=30))
def test_any_text_can_be_stored_and_asked(text):
    assert len(store_of(f"marker {text}").search(f"{text} marker")) == 1


@pytest.mark.parametrize(
    ("query", "start"),
    [
        ("猫", "我家"),
        ("缓存", "AutoGen"),
        ("autogen的缓存机制是如何工作的？", "AutoGen"),
        ("ＣＡＦＥ", "Le"),
        ("हिन्दी", "यह"),
    ],
)
def test_words_in_other_scripts(query, start):
    store = store_of("存款要缓一缓。", "我家的猫很可爱。", "AutoGen内置了缓存机制。", "Le café", "यह हिन्दी है", "हन द")
    assert found(store, query)[0].startswith(start)


def test_filler_words_count_only_when_there_are_no_others():
    store = store_of("What is the time", "The capital of Peru")
    assert found(store, "What is the capital?") == ["The capital of Peru"]
    assert found(store, "what is") == ["What is the time"]


def test_common_words_give_way_in_a_large_store(monkeypatch):
    monkeypatch.setattr("convo.knowledge._store._MAX_MATCHES", 3)
    store = store_of(*["red"] * 5, *["box"] * 5, *["tin"] * 5, "red box", "red herring")
    assert found(store, "red herring") == ["red herring"]
    assert found(store, "red box") == ["red box"]
    assert found(store, "red tin", 1) == ["red"]


def test_meaning_and_keywords_are_merged():
    store = store_of("a kitten", "a truck", "part X17", embedder=by_topic("cat kitten", "car truck"))
    assert found(store, "cat X17", max_distance=0.5) == ["part X17", "a kitten"]
    assert [round(passage.distance) for passage in store.search("cat")] == [0, 1, 1]
    store.add("other", "kitten two")
    assert found(store, "cat", source="other") == ["kitten two"]
    store.remove("notes")
    assert found(store, "cat") == ["kitten two"]


@pytest.mark.parametrize("changed", [("car truck", "cat kitten"), ("sky", "cat kitten", "car truck")])
def test_vectors_are_kept_until_the_embedder_changes(changed):
    store_of(*["a truck"] * 9, "a kitten", path="s", embedder=by_topic("cat kitten", "car truck")).embed_missing()
    same = by_topic("cat kitten", "car truck")
    assert found(Store("s", embedder=same), "cat", 1) == ["a kitten"]
    assert "a kitten" not in same.seen
    assert found(Store("s", embedder=by_topic(*changed)), "cat", 1) == ["a kitten"]


@pytest.mark.parametrize("result", [None, [], [[1], [1, 2]], [["x"], ["y"]], [[float("nan")], [1]]])
def test_a_bad_embedder_is_named(result):
    with pytest.raises(convo.ConfigError, match="one list of numbers"):
        store_of("a", "b", embedder=lambda texts: result).search("a")


def test_threads_and_processes_write_at_once():
    program = "from convo.knowledge._store import Store\ns = Store('s')\nfor n in range(20): s.add('p', 'a kitten')"
    others = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    store = Store("s", embedder=by_topic("cat kitten"))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: store.add("t", "a kitten") and store.search("cat"), range(20)))
    assert [other.wait() for other in others] == [0, 0, 0]
    assert len(store.search("cat", 100)) == 80


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "format 99.*Upgrade convo"),
        (lambda path: run_sql(path, "PRAGMA application_id = 0"), "another program's"),
        (lambda path: path.write_text("my shopping list"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096), "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_untouched(tmp_path, spoil, message):
    path = tmp_path / "s"
    store_of(*(f"text {n}" for n in range(500)), path=path).close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        Store(path).add("a", "b")
    assert path.read_bytes() == before


def test_a_path_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="choose another path"):
        Store(tmp_path / "file/s")


def test_the_file_is_private(tmp_path):
    store = Store(tmp_path / "notes.db")
    assert store.path.resolve() in hidden_paths(tmp_path)
    assert sys.platform == "win32" or store.path.stat().st_mode & 0o077 == 0
