"""Answers a question about a SQLite database: it queries, analyses, and draws a chart.

    python examples/data_analysis_assistant.py
    python examples/data_analysis_assistant.py "Which month was best?" --database shop.db --charts pictures

It needs the `charts` extra, and a model from OAI_CONFIG_LIST or OPENAI_API_KEY: the embedded one is too small for this.
"""

import argparse
import csv
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import convo
from convo.layers.actions import BaseAction
from convo.layers.agents import ReAct
from convo.tools.builtin import chart_tool, sql_tool, table_tool

SAMPLE = Path(__file__).resolve().parent.parent / "coding" / "sales.csv"
QUESTION = "Which region's sales grew fastest from March to April? Draw a bar chart of the growth."
ROLE = (
    "You are a data analyst. Get your figures from query_database, and never from memory. Use describe_table to learn "
    "what a table holds, analyze_data for growth, and plot_chart if a chart is wanted. "
    "End with the finding and the path of the chart. If the question is unclear, ask."
)


class AnalyzeDataAction(BaseAction):
    """An action of your own sits beside the built-in tools. This one spares the model some arithmetic."""

    idempotent = True

    def run(self, before: dict[str, float], after: dict[str, float]) -> dict[str, object]:
        """Rank categories by their growth in percent, fastest first.

        Args:
            before: The figure for each category in the earlier period.
            after: The figure for each category in the later period.
        """
        rates = {name: 100 * (after[name] - old) / old for name, old in before.items() if old > 0 and name in after}
        return {
            "growth_percent": {name: round(rates[name], 1) for name in sorted(rates, key=rates.get, reverse=True)},
            "not_comparable": [name for name in before | after if name not in rates],
        }


def make_assistant(database: Path, charts: Path) -> ReAct:
    tools = [sql_tool(database), table_tool(database), AnalyzeDataAction(), chart_tool(charts)]
    return ReAct(llm=convo.default_config(), tools=tools, system_prompt=ROLE, max_turn=8)


def make_sample_database(path: Path) -> Path:
    with SAMPLE.open(newline="", encoding="utf-8") as file, closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE sales (month TEXT /* in full, as in March */, region TEXT, amount INTEGER)")
        connection.executemany("INSERT INTO sales VALUES (:month, :region, :amount)", csv.DictReader(file))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--database", type=Path, help="a SQLite file (default: one made from coding/sales.csv)")
    parser.add_argument("--charts", type=Path, default="coding", help="the folder for charts (default: coding)")
    options = parser.parse_args()
    if not options.database and not SAMPLE.exists():
        parser.error("the sample data is in convo's repository. Run this from there, or pass --database.")

    with tempfile.TemporaryDirectory() as scratch:
        database = options.database or make_sample_database(Path(scratch, "sales.db"))
        result = make_assistant(database, options.charts).chat(options.question)

    for step in result.inner_steps:
        if step["type"] == "tool":
            call = step["content"]
            print(f"> {call['name']} {call['args']}\n{call['errmsg'] or call['result']}\n")
    if result.stop_reason != "terminated":
        raise SystemExit(result.response)
    print(result.response)


if __name__ == "__main__":
    try:
        main()
    except convo.ConvoError as error:
        raise SystemExit(str(error)) from None
