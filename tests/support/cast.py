"""Agents and shorthand that many tests use."""

import os
import subprocess
import sys
from pathlib import Path

import convo
from convo.testing import ScriptedModel

ROOT = Path(__file__).parents[2]
KEY = "sk-made-up-0123456789abcdefghijklmnop"


def bot(name, says="", **options):
    """An agent with no model and no person, which always says the same thing."""
    return convo.ConversableAgent(name, **{"human_input_mode": "NEVER", "default_auto_reply": says, **options})


def proxy(name="user", **options):
    return convo.UserProxyAgent(name, **{"human_input_mode": "NEVER", "code_execution_config": False, **options})


def runner(name="user", **options):
    return proxy(name, **{"code_execution_config": {"work_dir": "work", "use_docker": False}, **options})


def assistant(script, name="assistant", **options):
    """An assistant on a scripted model, which is its `.model`."""
    model = ScriptedModel(script, price=(1, 1))
    agent = convo.AssistantAgent(name, llm_config=model.llm_config, **options)
    agent.model = model
    return agent


def thinker(script, name="agent", **options):
    """A plain agent on a scripted model, which is its `.model`."""
    model = ScriptedModel(script, price=(1, 1))
    agent = convo.ConversableAgent(name, llm_config=model.llm_config, **options)
    agent.model = model
    return agent


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def succeeds(expression):
    """Code that prints whether `expression` raises no `OSError`. Each sandbox refuses with an error of its own."""
    return f"import os, socket\ntry:\n    {expression}\nexcept OSError:\n    print(False)\nelse:\n    print(True)"


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```"


def texts(messages):
    return [message.get("content") for message in messages]


def names(messages):
    return [message.get("name") for message in messages]


def command(*arguments, stdin="", **environment):
    """Run the real `convo` command."""
    return subprocess.run(
        [sys.executable, "-m", "convo", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | environment,
        check=False,
    )
