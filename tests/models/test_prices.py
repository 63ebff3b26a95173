import json
import os
import subprocess
import sys

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convo.models._prices import list_price
from scripted_wire import USAGE, Wire, completion


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(
    st.sampled_from(["gpt-4o", "gpt-5.4", "gemini-2.5-pro", "claude-sonnet-4-5", "mistral-7b"]),
    st.integers(0, 10**6) | st.sampled_from([200_000, 200_001, 272_000, 272_001]),
    st.integers(0, 10**5),
    st.floats(0, 0.5),
    st.floats(0, 0.5),
)
def test_remembered_rates_give_what_the_library_does(model, prompt, output, read, written):
    read, written = int(prompt * read), int(prompt * written)
    details = {"cached_tokens": read, "cache_write_tokens": written}
    usage = {"prompt_tokens": prompt, "total_tokens": prompt + output, "prompt_tokens_details": details}
    counts = genai_prices.Usage(
        input_tokens=prompt, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
    expected = float(genai_prices.calc_price(counts, model).total_price)
    assert list_price([model], "http://127.0.0.1", usage) == pytest.approx(expected, abs=1e-9)


def cost_of(usage=(), **settings):
    reply = completion(usage=USAGE | dict(usage), model=settings.get("model", "gpt-4o"))
    return Wire(reply | {"service_tier": settings.get("service_tier")}).ask(**settings).cost


@pytest.mark.parametrize(
    "cached", [{"prompt_tokens_details": {"cached_tokens": 800}}, {"prompt_cache_hit_tokens": 800}]
)
def test_a_third_price_is_for_cached_input(cached):
    assert cost_of(cached, price=[1, 10, 0.5]) == pytest.approx(0.2 + 1 + 0.4)
    assert cost_of(cached, price=[1, 10]) == pytest.approx(1 + 1)


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.25),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": -1}, 1.1),
        ({"cost": "free"}, 1.1),
    ],
)
def test_a_cost_that_the_server_reports_is_the_cost(reported, cost):
    assert cost_of(reported, price=[1, 1]) == pytest.approx(cost)


@pytest.mark.parametrize("where", [{"api_type": "ollama"}, {"base_url": "http://localhost:11434/v1"}])
def test_ones_own_ollama_is_free_and_says_that_it_ignores_num_ctx(where, caplog):
    model = f"deepseek-r1:{len(str(where))}b"
    assert cost_of(model=model, num_ctx=8192, **where) == 0 and "OLLAMA_CONTEXT_LENGTH" in caplog.text


def test_the_service_tier_is_priced():
    assert cost_of(model="gpt-5", service_tier="flex") == pytest.approx(cost_of(model="gpt-5") / 2)


def test_thinking_that_is_only_in_the_total_is_output(events):
    cost_of({"total_tokens": 1500}, api_type="google")
    finished = dict(events)["model_call_finished"]
    assert (finished["completion_tokens"], finished["reasoning_tokens"]) == (500, 400)


@pytest.mark.parametrize(
    ("model", "is_free"), [("deepseek-r1:8b", True), ("deepseek-r1:latest", True), ("gpt-4o", False)]
)
def test_ollama_on_another_port_is_known_by_its_tags(model, is_free):
    answer = Wire(completion(model=model)).ask(model=model, base_url="http://box.test:8080/v1")
    assert (answer.cost == 0) is is_free


def price_in_new_process(tmp_path, before="", model="gemini-2.5-pro"):
    """A long call's price, and whether the list was loaded for it."""
    program = f"""
import sys
{before}
from convo.models._prices import list_price
usage = dict(prompt_tokens=300_000, total_tokens=300_100)
print(list_price([{model!r}], "http://me:open-sesame@127.0.0.1", usage), "genai_prices" in sys.modules)
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    price, was_loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()
    return price, was_loaded == "True"


@pytest.mark.parametrize("model", ["gemini-2.5-pro", "not-listed"])
def test_a_later_process_has_the_same_price_without_loading_the_list(tmp_path, model):
    price, was_loaded = price_in_new_process(tmp_path, model=model)
    assert was_loaded and price_in_new_process(tmp_path, model=model) == (price, False)
    kept = tmp_path / "cache/convo/prices.json"
    assert "open-sesame" not in kept.read_text()
    for damage in (kept.read_text()[:-9], json.dumps(dict.fromkeys(json.loads(kept.read_text()), 7))):
        kept.write_text(damage)
        assert price_in_new_process(tmp_path, model=model) == (price, True)


def test_a_price_that_depends_on_the_time_is_looked_up_again(tmp_path):
    def at(hour):
        return price_in_new_process(tmp_path, f"import time; time.time = lambda: 1796083200 + {hour} * 3600", model)

    model = "deepseek-v4-flash"
    (peak, _), again, (off_peak, was_loaded) = at(2), at(2.1), at(12)
    assert again == (peak, False) and was_loaded and float(off_peak) < float(peak)


def test_a_programs_own_price_list_is_used_and_not_kept(tmp_path):
    own = "from genai_prices.data_snapshot import *; set_custom_snapshot(DataSnapshot([], from_auto_update=False))"
    usual, _ = price_in_new_process(tmp_path)
    assert price_in_new_process(tmp_path, own) == ("None", True)
    assert price_in_new_process(tmp_path) == (usual, False)


def test_a_cache_folder_that_cannot_be_made_is_no_matter(tmp_path):
    (tmp_path / "cache").touch()
    assert float(price_in_new_process(tmp_path)[0]) > 0
