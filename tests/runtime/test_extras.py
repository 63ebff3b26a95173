import re
import shlex
import sys

import pytest

import convo
from convo.runtime._imports import require


@pytest.mark.parametrize(
    ("has_pip", "installer"),
    [(True, [sys.executable, "-m", "pip", "install"]), (False, ["uv", "pip", "install", "-p", sys.executable])],
    ids=["pip", "uv"],
)
def test_a_missing_extra_gives_a_command_that_this_environment_can_run(monkeypatch, has_pip, installer):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: has_pip)
    with pytest.raises(convo.MissingExtraError) as caught:
        require("no_such_package", extra="charts", purpose="Drawing")
    *words, package = shlex.split(re.search(r"Run (.+\]\") ", str(caught.value))[1])
    assert words == installer
    assert package.endswith("[charts]")
