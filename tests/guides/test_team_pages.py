"""The pages whose examples need no model are run as they are, and print what their comments say."""

import re

import pytest

from cast import ROOT


@pytest.mark.parametrize("page", ["running-agents", "handoffs", "guardrails"])
def test_a_pages_examples_print_what_they_say(page, capsys):
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL))
    exec(program, {"__name__": "__main__"})
    promised = re.findall(r"^print\(.*\)  # (.*)$", program, re.MULTILINE)
    assert promised and capsys.readouterr().out.splitlines()[: len(promised)] == promised
