"""The assistant's prompt for very small models, which lose their way in a long one.

Such a model copies what it sees, so the examples do most of the work, and they work far better as turns than inside
the system message. Even a changed word changes answers: measure the solve rate after any edit.
"""

COMPACT_SYSTEM_MESSAGE = (
    "You answer by writing a Python script that prints the result. Use only the standard library. "
    "After you see its output, state the answer and end with TERMINATE."
)


def _solved(task: str, code: str, output: str) -> tuple[dict[str, str], ...]:
    return (
        {"role": "user", "content": task},
        {"role": "assistant", "content": f"```python\n{code}\n```"},
        {"role": "user", "content": f"exitcode: 0 (execution succeeded)\nCode output: {output}\n"},
        {"role": "assistant", "content": f"The answer is {output}. TERMINATE"},
    )


WORKED_EXAMPLE: tuple[dict[str, str], ...] = (
    # No condition on the rows, or the model invents one for every table.
    *_solved(
        "What is the lowest weight in pets.csv?\n\n"
        "pets.csv has the columns name, kind, weight. Convert numbers with float().",
        "import csv\n\n"
        'with open("pets.csv") as file:\n'
        "    rows = list(csv.DictReader(file))\n"
        'print(min(float(row["weight"]) for row in rows))',
        "2.5",
    ),
    # A search with a helper function, or the model recites numbers from memory instead of computing them.
    *_solved(
        "What is the first number whose cube ends in 44?",
        "def ends_in_44(n):\n    return n % 100 == 44\n\nprint(next(n for n in range(1000) if ends_in_44(n**3)))",
        "14",
    ),
)
