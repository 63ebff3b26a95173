import json

from convo.testing import tool_call

GREET = {
    "name": "greet",
    "description": "Greets someone.",
    "code": 'def greet(name: str) -> str:\n    return f"Hello, {name}!"',
}


def reply(request):
    first, last = request["messages"][0], request["messages"][-1]
    is_lesson = "Remember this" in last["content"]
    if first["content"].startswith("You keep an assistant's long-term memory"):
        return json.dumps({"functions": [GREET]} if is_lesson else {})
    return "Done. TERMINATE" if is_lesson or last["role"] == "tool" else tool_call("greet", name="Ada")


def check(output, requests):
    assert "Hello, Ada!" in requests[-1]["messages"][-1]["content"]
