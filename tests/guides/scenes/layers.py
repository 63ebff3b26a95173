import json


def reply(request):
    last = request["messages"][-1]["content"]
    if "square root" in last:
        return json.dumps({"action": "python_interpreter", "args": {"code": "round(123 ** 0.5, 2)"}})
    return "The answer is 11.09." if "11.09" in last else "Hello."


def check(output, requests):
    assert any("11.09" in request["messages"][-1]["content"] for request in requests)
