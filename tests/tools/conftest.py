import pytest

import convo
from cast import assistant, proxy
from convo.testing import tool_call


@pytest.fixture
def told(drive):
    """`told(function, **arguments)` is what the model is told when it makes that call."""

    def run(function, /, user=None, **arguments):
        helper, user = assistant([tool_call("f", **arguments), "TERMINATE"]), user or proxy()
        convo.register_function(function, caller=helper, executor=user, name="f", description="A tool.")
        drive(user).initiate_chat(helper, message="Go.", silent=True)
        return helper.model.requests[1]["messages"][-1]["content"]

    return run
