from convo.testing import tool_call


def reply(request):
    return "Twelve. TERMINATE" if request["messages"][-1]["role"] == "tool" else tool_call("stock", item="tea")


def check(output, requests):
    assert requests[-1]["messages"][-1]["content"] == "12"
