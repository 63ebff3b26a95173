from convo.testing import tool_call


def reply(request):
    last = request["messages"][-1]
    if "response_format" in request:
        return '{"name": "Oslo", "people": 700000}'
    return "No rain. TERMINATE" if last["role"] == "tool" else tool_call("weather", city="Oslo")


def check(output, requests):
    assert "Mild in Oslo for 1 days." in output
