from convo.teams import load_team
from convo.testing import tool_call


def reply(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return f"It costs {last['content']}. TERMINATE"
    return tool_call("price", item="tea" if "tea" in last["content"] else "coffee")


def check(output, requests):
    assert output.splitlines()[-1].strip() == "It costs 4.0."
    with load_team("desk.yaml").build() as desk:
        assert desk.context_variables["refunds"] == 0
