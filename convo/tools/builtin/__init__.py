"""Ready-made tools: files, SQL, tables, charts and the web. Each function here makes ordinary `Tool` objects."""

from convo.tools.builtin._charts import chart_tool
from convo.tools.builtin._fetch import fetch_tool
from convo.tools.builtin._files import file_tools
from convo.tools.builtin._search import search_tool
from convo.tools.builtin._sql import sql_tool
from convo.tools.builtin._tables import table_tool

__all__ = ["chart_tool", "fetch_tool", "file_tools", "search_tool", "sql_tool", "table_tool"]
