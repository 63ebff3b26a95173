"""A team file with handoffs, context and an output type, and a model that plays all of its agents."""

import json
from pathlib import Path

from model_server import tool_call

TOOLS = '''
from convo.agentchat.group import ContextVariables

def refund(order: int, context: ContextVariables) -> str:
    """Refund an order."""
    context["refunds"] += 1
    with open("refunds.txt", "a") as file:
        file.write(f"{order}\\n")
    return "done"
'''

DESK = """\
context: {refunds: 0, shop: "A {b} C"}
agents:
  - {name: customer, type: user_proxy, runs_code: false}
  - name: triage
    system_message: triage {kept}
    handoffs:
      - {to: billing, when: It is about money.}
      - to: boss
        when: They complain.
        available: ${refunds} > 0
  - name: billing
    system_template: billing at {shop} after {refunds}
    tools:
      - {function: "desk_tools.py:refund", requires_approval: true}
    handoffs:
      - to: boss
        if: ${refunds} >= 2
    after_work: user
  - name: boss
    system_message: boss
output:
  fields: {said: string, urgent: boolean}
"""


def write_desk(text=DESK):
    Path("desk_tools.py").write_text(TOOLS)
    Path("desk.yaml").write_text(text)
    return "desk.yaml"


def staff(request):
    """Each agent answers with its own system message."""
    first, last = request["messages"][0], request["messages"][-1]
    if request.get("response_format"):
        return json.dumps({"said": request["messages"][-2]["content"], "urgent": False})
    if first["content"].startswith("triage"):
        return tool_call(request["tools"][0]["function"]["name"])
    if first["content"].startswith("billing") and last["content"].startswith("Refund"):
        return tool_call("refund", order=int(last["content"].split()[1]))
    return first["content"]


def refunded():
    return Path("refunds.txt").read_text().split() if Path("refunds.txt").exists() else []
