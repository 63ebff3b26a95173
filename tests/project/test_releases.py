"""Whatever a release offered is still there. `scripts/record-release` adds one; never edit what it wrote."""

import importlib
import subprocess
import sys
from pathlib import Path

import click
import pytest
from fastapi import FastAPI
from pydantic import create_model

import convo
from cast import ROOT
from convo.cli._main import commands
from convo.journal._failures import recorded_failure
from public_surface.commands_and_routes import command_surface, route_surface
from public_surface.comparison import losses
from public_surface.product import convo_surface, journalled_errors
from public_surface.python_api import python_surface
from public_surface.text import from_text, to_text

RELEASES = ROOT / "tests/project/releases"
each_release = pytest.mark.parametrize("release", sorted({"bce41a8", *(path.name for path in RELEASES.glob("[!.]*"))}))


def surface_of(release):
    return from_text((RELEASES / release / "surface.txt").read_text())


@each_release
def test_nothing_that_was_released_is_gone(release):
    lost = losses(surface_of(release), convo_surface())
    assert not lost, "\n".join(lost)


@each_release
def test_each_released_module_imports_under_its_autogen_or_lagent_path(release):
    modules = [owner for owner in surface_of(release) if owner.startswith("convo") and ":" not in owner]
    aliases = [each.replace("convo.layers", "lagent").replace("convo", "autogen", 1) for each in modules]
    checks = (f"import {alias}, {real}; assert {alias} is {real}" for alias, real in zip(aliases, modules, strict=True))
    subprocess.run([sys.executable, "-c", "\n".join(["import convo; convo.alias_autogen()", *checks])], check=True)


@each_release
def test_each_error_class_that_a_journal_may_name_is_found(release):
    journalled_errors()  # a replay looks only in modules that are loaded
    paths = (RELEASES / release / "errors.txt").read_text().split()
    replayed = {path: type(recorded_failure({"error": [path], "message": ""})) for path in paths}
    lost = [path for path, kind in replayed.items() if not kind.__base__.__module__.startswith("convo.")]
    assert not lost, "Stored journals name these. Have journal/_failures.py map each to its new place."


def test_a_surface_survives_being_stored():
    surface = convo_surface()
    assert from_text(to_text(surface)) == surface


def test_a_removal_from_convo_itself_is_found(monkeypatch):
    monkeypatch.delattr(next(each for each in convo.ConversableAgent.__mro__ if "as_tool" in vars(each)), "as_tool")
    monkeypatch.delattr("convo.agentchat.groupchat.GroupChat")
    monkeypatch.delitem(commands.commands, "doctor")
    monkeypatch.setattr("convo.service._app.add_page", lambda app: None)
    assert set(losses(surface_of("bce41a8"), convo_surface())) >= {
        "convo:UserProxyAgent: as_tool is gone",
        "convo.agentchat.groupchat: GroupChat is gone",
        "$ convo doctor is gone",
        "GET / is gone",
    }


SHOP = {
    "__init__": """
from convo.runtime._imports import lazy_exports
__all__ = ["Till", "ShopError", "sell"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(["Till", "ShopError", "sell"], "shop._till"))
""",
    "old_path": "from shop._till import sell\n__all__ = ['sell']",
    "_till": """
class ShopError(ValueError): ...
class _Receipt:
    paid: int
class _Drawer:
    LIMIT = 9
    def open(self, key): self.opened = True
    def _jam(self): ...
class Till(_Drawer):
    float_size: int
    def __init__(self, owner): self.owner = owner
    def __enter__(self): ...
    @property
    def total(self): ...
    @staticmethod
    def parse(text): ...
    async def count(self): ...
def sell(item, /, price, count=1, *extras, note="", **more) -> _Receipt: ...
""",
}


@pytest.fixture
def after_edit(tmp_path, monkeypatch):
    """What a small package loses when one text is replaced by another, in its files or their names."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def surface(folder, old="", new=""):
        (folder / "shop").mkdir(parents=True)
        for name, text in SHOP.items():
            Path(folder, "shop", f"{name.replace(old, new)}.py").write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        try:
            return python_surface(importlib.import_module("shop"))
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
                del sys.modules[name]

    return lambda old, new: losses(from_text(to_text(surface(tmp_path / "a"))), surface(tmp_path / "b", old, new))


@pytest.mark.parametrize(
    ("old", "new", "loss"),
    [
        ("old_path", "new_path", "shop.old_path is gone"),
        ("['sell']", "[]", "shop.old_path: sell is gone"),
        ('fromkeys(["Till", ', "fromkeys([", "shop: Till is gone"),
        ("class ShopError", "class Renamed", "shop: ShopError is gone"),
        ("(ValueError)", "(Exception)", "shop:ShopError: is ValueError is gone"),
        ("def open", "def _open", "shop:Till: open is gone"),
        ("LIMIT = 9", "", "shop:Till: LIMIT is gone"),
        ("self.opened", "self._opened", "shop:Till: opened is gone"),
        ("float_size: int", "", "shop:Till: float_size is gone"),
        ("paid: int", "...", "shop:sell: paid is gone"),
        ("def total", "def _total", "shop:Till: total is gone"),
        ("@property", "", "shop:Till: total is no longer an attribute"),
        ("self.owner = owner", "...\n    owner = property(id)", "shop:Till: owner can no longer be assigned"),
        ("__enter__", "_enter", "shop:Till: __enter__ is gone"),
        ("async def", "def", "shop:Till: count has changed between sync and async"),
        ("(self, owner)", "(self)", "shop: Till no longer takes owner"),
        ("(self, key)", "(self, code)", "shop:Till: open no longer takes key"),
        ("(self, key)", "(self, *, key)", "shop:Till: open has moved key"),
        ("(self, key)", "(self, key, /)", "shop:Till: open no longer takes key"),
        ("(self, key)", "(self, key, pin)", "shop:Till: open now requires pin"),
        ("parse(text)", "parse()", "shop:Till: parse no longer takes text"),
        ("price, count=1", "count=1, price=0", "shop: sell has moved price"),
        ("count=1", "size=0, count=1", "shop: sell has moved count"),
        ("count=1", "count", "shop: sell now requires count"),
        ('note="", ', "", "shop: sell no longer takes note"),
        ("*extras", "*", "shop: sell no longer takes *args"),
        (", **more", "", "shop: sell no longer takes **kwargs"),
    ],
)
def test_each_kind_of_removal_is_found(after_edit, old, new, loss):
    assert loss in after_edit(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("_till", "_moved"),
        ("_Drawer", "_Base"),
        ("class Till(_Drawer):", "class Till(_Drawer):\n    def added(self): ..."),
        ("_jam(self)", "_stick(self, hard)"),
        ("(self, key)", "(self, key=None, pin=None)"),
        ("item, /", "thing, /"),
        ("*extras", "*others"),
    ],
)
def test_a_private_change_or_an_addition_is_no_loss(after_edit, old, new):
    assert after_edit(old, new) == []


def test_private_bases_may_be_merged_into_their_class(after_edit):
    drawer = SHOP["_till"].partition("class _Drawer:")[2].partition("class Till")[0]
    assert after_edit(f"class _Drawer:{drawer}class Till(_Drawer):", f"class Till:{drawer}") == []


@pytest.mark.parametrize(
    ("option", "loss"),
    [
        (click.Option(["--out"]), "no longer takes -o VALUE"),
        (click.Option(["--to", "-o"]), "no longer takes --out VALUE"),
        (click.Option(["--out", "-o"], is_flag=True), "no longer takes --out VALUE"),
        (click.Option(["--out", "-o"], required=True), "now requires --out VALUE"),
    ],
)
def test_a_lost_flag_is_found(option, loss):
    def surface(option):
        return command_surface(click.Group(commands=[click.Command("save", params=[option])]), "shop")

    assert f"$ shop save: call {loss}" in losses(surface(click.Option(["--out", "-o"])), surface(option))


ORDERS = {"method": "POST", "path": "/orders/{id}", "takes": {"count": (int, 1)}, "gives": {"price": int}, "page": True}


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"path": "/orders/{number}"}, []),
        ({"path": "/sales/{id}"}, ["POST /orders/{} is gone"]),
        ({"method": "PUT"}, ["POST /orders/{} is gone"]),
        ({"takes": {}}, ["POST /orders/{}: call no longer takes count"]),
        ({"takes": {"count": int}}, ["POST /orders/{}: call now requires count"]),
        ({"gives": {}}, ["POST /orders/{}: gives price is gone"]),
        ({"page": False}, ["POST /orders/{}: call no longer takes query page"]),
    ],
)
def test_a_lost_route_or_field_is_found(change, lost):
    def surface(method, path, takes, gives, page):
        body_type, app = create_model("Order", **takes), FastAPI()

        def paged(body: body_type, page: int = 0): ...
        def plain(body: body_type): ...

        result = create_model("Receipt", **gives)
        app.add_api_route(path, paged if page else plain, methods=[method], response_model=result)
        return route_surface(app)

    assert losses(surface(**ORDERS), surface(**ORDERS | change)) == lost
