import importlib
from pathlib import Path

import pytest

import convo
from convo.agentchat.contrib.capabilities.transforms import TextMessageCompressor
from convo.runtime._left_out import LEFT_OUT


@pytest.mark.parametrize("name", LEFT_OUT)
def test_each_name_says_what_to_use_instead(name):
    package, _, last = name.rpartition(".")
    with pytest.raises(ImportError, match=f"{last}. Instead, use") as caught:
        exec(f"from {package} import {last}")
    assert LEFT_OUT[name] in str(caught.value)


@pytest.mark.parametrize(
    ("module", "instead"),
    [
        ("agentchat.contrib.gpt_assistant_agent", "AssistantAgent"),
        ("agentchat.contrib.agent_eval.criterion", "response_format"),
        ("cache.cosmos_db_cache", "Cache.redis"),
        ("io.websockets", "IOStream"),
        ("oai.gemini", '"api_type": "google"'),
    ],
)
def test_by_full_path(module, instead):
    with pytest.raises(ImportError, match=instead):
        importlib.import_module(f"convo.{module}")


def test_the_default_compressor_is_left_out():
    with pytest.raises(ImportError, match="a compressor of your own"):
        TextMessageCompressor()


def test_no_name_in_the_table_has_been_built_since():
    paths = (Path(convo.__file__).parent.parent.joinpath(*name.split(".")) for name in LEFT_OUT)
    assert not [path for path in paths if path.with_suffix(".py").exists() or (path / "__init__.py").exists()]


def test_other_names_fail_as_usual():
    assert not hasattr(convo, "nothing")
    assert not hasattr(convo.agentchat.contrib.img_utils, "nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("convo.oai.nothing")
