import asyncio
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from cast import KEY
from convo.runtime import _secrets
from model_server import ModelServer

# Tests run side by side, and a model's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

with contextlib.suppress(ImportError):  # scripts/check-image runs some tests where only pytest is installed
    import hypothesis

    hypothesis.settings.register_profile("seeded", derandomize=True)
    hypothesis.settings.load_profile("seeded")

# A shell ignores Ctrl-C in what it starts with `&`, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

HOSTED_SETTINGS = (
    "OPENAI_",
    "AZURE_OPENAI_",
    "ANTHROPIC_",
    "AWS_",
    "GOOGLE_",
    "CLOUD_ML_",
    "OAI_CONFIG_LIST",
    "CONVO_RUN",
    "CONVO_HOME",
    "CONVO_LIMIT_",
)

# Most tests in these start servers, sandboxes or whole programs.
SLOW_FOLDERS = {"acceptance", "coding", "guides", "service", "teams", "tools"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the slow folders, and tests marked slow.")


def pytest_ignore_collect(collection_path, config):
    is_slow = collection_path.parent == Path(__file__).parent and collection_path.name in SLOW_FOLDERS
    return True if is_slow and config.getoption("quick") else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def clean_room(tmp_path, monkeypatch):
    """An empty working folder, local execution, and nothing that leads to the developer's own models or keys."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(HOSTED_SETTINGS) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(autouse=True)
def rested_endpoints():
    """A port that failed or refused something in one test may be handed to the next."""
    if fallback := sys.modules.get("convo.models._fallback"):
        fallback.health_of.cache_clear()
    if lessons := sys.modules.get("convo.models._lessons"):
        lessons.learned_about.cache_clear()
        lessons._warned_about.cache_clear()


@pytest.fixture(autouse=True)
def forgotten_keys():
    """A process remembers every key that it has seen, and tests use the same made-up ones."""
    known = set(_secrets._known)
    yield
    _secrets._known.intersection_update(known)


class Driver:
    """`drive(agent).initiate_chat(...)` calls the sync method, or runs its `a_` form."""

    def __init__(self, is_async):
        self.is_async = is_async

    def __call__(self, target):
        is_async = self.is_async

        class Methods:
            def __getattr__(self, name):
                if not is_async:
                    return getattr(target, name)
                return lambda *args, **kwargs: asyncio.run(getattr(target, f"a_{name}")(*args, **kwargs))

        return Methods()


@pytest.fixture(params=["sync", "async"])
def drive(request):
    return Driver(request.param == "async")


@pytest.fixture
def serve():
    """`serve(script)` starts a scripted Chat Completions server on loopback."""
    with contextlib.ExitStack() as stack:
        yield lambda script, **options: stack.enter_context(ModelServer(script, **options))


@pytest.fixture
def configure(serve):
    """`configure(script)` serves a model, and names it in the working folder's config list."""

    def write(script):
        server = serve(script)
        Path("OAI_CONFIG_LIST").write_text(json.dumps([server.config(api_key=KEY)]))
        return server

    return write


@pytest.fixture
def keyboard(monkeypatch):
    """`keyboard("a", "")` scripts what the person types, and returns the prompts. After that, input is closed."""

    def script(*lines):
        prompts = []

        def read(prompt=""):
            prompts.append(prompt)
            if len(prompts) > len(lines):
                raise EOFError
            return lines[len(prompts) - 1]

        monkeypatch.setattr("builtins.input", read)
        return prompts

    return script


@pytest.fixture
def events():
    """Every event of the test, as (name, details)."""
    import convo

    seen = []
    stop = convo.register_event_callback(lambda agent, name, **details: seen.append((name, details)), include_text=True)
    yield seen
    stop()
