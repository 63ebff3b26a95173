"""ReAct for very small models, which cannot keep to JSON, but can follow examples of fenced Python."""

from typing import Any

from convo.coding._fences import scan_fences
from convo.layers.prompts.parsers import ParseError, StrParser
from convo.runtime._messages import MessageDict


class CodeParser(StrParser):
    _how_to_act = "You answer by writing Python code that prints the result. After you see the result, state it."

    def parse_response(self, data: str) -> dict[str, Any]:
        scan = scan_fences(data)
        if scan.closed:
            return {"tool_type": "python", "thought": data.partition("```")[0], "action": scan.closed[0].code}
        if scan.unclosed:
            raise ParseError("The code is cut off.")
        return {"answer": data.strip()}


def _solved(task: str, code: str, result: str) -> tuple[MessageDict, ...]:
    return (
        {"role": "user", "content": task},
        {"role": "assistant", "content": f"```python\n{code}\n```"},
        {"role": "user", "content": f"Observation: {result}"},
        {"role": "assistant", "content": f"The answer is {result}."},
    )


WORKED_EXAMPLES = (
    *_solved(
        "What is the natural logarithm of 40, to three decimal places?",
        "import math\n\nresult = math.log(40)\nprint(round(result, 3))",
        "3.689",
    ),
    *_solved("求1到50的整数之和。", "result = sum(range(1, 51))\nprint(result)", "1275"),
)
