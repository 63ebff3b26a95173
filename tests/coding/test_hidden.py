import os

import pytest

from convo.coding import _hidden
from convo.coding._hidden import hidden_paths
from convo.runtime._secrets import keep_private


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def hidden(folder):
    return {path.relative_to(folder).as_posix() for path in hidden_paths(folder)}


def test_usual_names_are_found_in_subfolders_too(tmp_path):
    private = {".env", ".env.local", "prod.env", "OAI_CONFIG_LIST", "a/b/OAI_CONFIG_LIST.json", "a/.env"}
    touch(tmp_path, *private, ".cache/41/.env", "a/.convo/runs/1", "data.csv", ".env.example", "b/.env/pyvenv.cfg")
    assert hidden(tmp_path) == {*private, ".cache", "a/.convo"}


def test_paths_that_the_process_names_are_found_if_inside(tmp_path, monkeypatch):
    touch(tmp_path, "work/models.json", "work/state/run", "work/node_modules/keys", "outside")
    monkeypatch.setenv("OAI_CONFIG_LIST", "work/models.json")
    monkeypatch.setenv("CONVO_HOME", str(tmp_path / "work/state"))
    for name in ("work/node_modules/keys", "work/absent", "work", "outside"):
        keep_private(tmp_path / name)
    assert hidden(tmp_path / "work") == {"models.json", "state", "node_modules/keys"}


def test_variable_may_hold_the_list_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("OAI_CONFIG_LIST", '[{"model": "%s"}]' % ("m" * 5000))
    assert hidden(tmp_path) == set()


def test_link_stands_for_its_target_and_never_leads_out(tmp_path):
    work = tmp_path / "work"
    touch(tmp_path, "work/real", "outside/.env")
    for name, target in {".env": "real", ".cache": "../outside", "up": "..", ".convo": ".", "a.env": "a.env"}.items():
        (work / name).symlink_to(target)
    assert hidden(work) == {"real"}


def test_only_changed_folders_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(_hidden, "CLOCK_TICK_NS", -(10**9))
    touch(tmp_path, "a/data", "b/data")
    assert hidden(tmp_path) == set()
    before = (tmp_path / "b").stat().st_ctime_ns
    touch(tmp_path, "b/.env")
    while (tmp_path / "b").stat().st_ctime_ns == before:
        (tmp_path / "b").touch()
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: read.append(folder) or scandir(folder))
    assert hidden(tmp_path) == {"b/.env"}
    assert read == [str(tmp_path / "b")]


@pytest.mark.parametrize("limit", ["_MOST_FOLDERS", "_MOST_ENTRIES"])
def test_search_is_bounded_but_forgets_nothing(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(_hidden, limit, 3)
    touch(tmp_path, "z/.env")
    assert hidden(tmp_path) == {"z/.env"}
    touch(tmp_path, ".env", *(f"{number}/.env" for number in range(20)))
    assert {"z/.env", ".env"} <= hidden(tmp_path) and len(hidden(tmp_path)) <= 5
