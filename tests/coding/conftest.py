"""The executors that the shared suites run on. A new one joins with an entry in `EXECUTORS`."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pytest

from blocks import back_end_problem
from containers import IMAGE, image_problem
from needs import needs


@dataclass(frozen=True)
class Kind:
    module: str
    name: str
    options: Mapping = field(default_factory=dict)
    components: Mapping[str, Callable] = field(default_factory=dict)  # each with what tells why it is missing
    isolated: bool = False
    shares_loopback: bool = True  # whether code with a network can reach a server on this machine's loopback
    back_end: str = ""  # of the sandbox

    @property
    def executor_class(self):
        return getattr(importlib.import_module(self.module), self.name)

    def source(self, work):
        """An expression that builds this executor in another program."""
        arguments = {**self.options, "work_dir": str(work)}
        return f"__import__('importlib').import_module({self.module!r}).{self.name}(**{arguments!r})"


def kernel_problem():
    return None if importlib.util.find_spec("ipykernel") else "install the jupyter extra"


BUBBLEWRAP = {"bubblewrap": lambda: back_end_problem("bubblewrap")}
LANDLOCK = {"Landlock": lambda: back_end_problem("landlock")}
IPYKERNEL = {"ipykernel": kernel_problem}
SANDBOX = "convo.coding", "SandboxCodeExecutor"
DOCKER = {"Docker": image_problem}
JUPYTER = "convo.coding.jupyter", "JupyterCodeExecutor"

EXECUTORS = {
    "local": Kind("convo.coding", "LocalCommandLineCodeExecutor"),
    "sandbox": Kind(*SANDBOX, {}, BUBBLEWRAP, isolated=True, back_end="bubblewrap"),
    "landlock": Kind(*SANDBOX, {}, LANDLOCK, isolated=True, back_end="landlock"),
    "docker": Kind(
        "convo.coding", "DockerCommandLineCodeExecutor", {"image": IMAGE}, DOCKER, True, shares_loopback=False
    ),
    "jupyter": Kind(*JUPYTER, {}, IPYKERNEL),
    "sandboxed-jupyter": Kind(*JUPYTER, {"sandbox": True}, BUBBLEWRAP | IPYKERNEL, True, back_end="bubblewrap"),
    "landlock-jupyter": Kind(*JUPYTER, {"sandbox": True}, LANDLOCK | IPYKERNEL, True, back_end="landlock"),
}


def pytest_generate_tests(metafunc):
    """A module narrows the list with `def applies_to(name, kind)`."""
    if "kind" in metafunc.fixturenames:
        applies_to = getattr(metafunc.module, "applies_to", lambda name, kind: True)
        # In a row on one worker, so that each shared executor starts once and does not idle through other tests.
        marks = [pytest.mark.xdist_group("shared")] if "shared" in metafunc.fixturenames else []
        kinds = [pytest.param(name, marks=marks) for name in EXECUTORS if applies_to(name, EXECUTORS[name])]
        metafunc.parametrize("kind", kinds, indirect=True)


@pytest.fixture
def kind(request, monkeypatch):
    kind = EXECUTORS[request.param]
    monkeypatch.setenv("CONVO_SANDBOX", kind.back_end)
    for component, problem in kind.components.items():
        needs(component, problem())
    return kind


@pytest.fixture
def work(tmp_path):
    return tmp_path / "deep" / "work"


@pytest.fixture
def make(kind, work):
    """`make(**arguments)` builds an executor, which is stopped after the test."""
    made = []

    def make(**arguments):
        made.append(executor := kind.executor_class(**{"work_dir": work, **kind.options, **arguments}))
        return executor

    yield make
    for executor in made:
        if hasattr(executor, "stop"):
            executor.stop()


@pytest.fixture(scope="module")
def shared_executors():
    yield (made := {})
    for executor in made.values():
        if hasattr(executor, "stop"):
            executor.stop()


@pytest.fixture
def shared(kind, shared_executors, tmp_path_factory):
    """An executor that other tests use too, which saves starting a kernel or a container for each.

    It is for code that needs no empty folder or new kernel, and leaves nothing that another test would notice.
    """
    if id(kind) not in shared_executors:
        shared_executors[id(kind)] = kind.executor_class(work_dir=tmp_path_factory.mktemp("shared"), **kind.options)
    return shared_executors[id(kind)]
