"""What is left out of Lagent says what to use instead, and its other import paths work."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from cast import command
from convo.layers._lagent_names import LEFT_OUT_NAMES
from convo.layers.actions import ActionExecutor, WebBrowser
from convo.layers.prompts import PromptTemplate


@pytest.mark.parametrize("name", LEFT_OUT_NAMES)
def test_a_name_imports_and_says_what_to_use_instead_when_it_is_called(name):
    package, _, last = name.rpartition(".")
    exec(f"from {package} import {last}", namespace := {})
    with pytest.raises(ImportError, match=f"Lagent's .*{last}. Instead, use") as caught:
        namespace[last](api_key="any")
    assert LEFT_OUT_NAMES[name] in str(caught.value)


def test_lagent_s_own_files_import_and_a_left_out_package_does_not():
    Path("paths.py").write_text(
        "import lagent\n"
        "from lagent.actions.base_action import BaseAction\n"
        "from lagent.agents.aggregator.tool_aggregator import InternLMToolAggregator\n"
        "from lagent.hooks.logger import MessageLogger\n"
        "from lagent.llms.lmdeploy_wrapper import LMDeployServer\n"
        "from lagent.prompts.parsers.tool_parser import ToolStatusCode\n"
        "from lagent.utils.util import create_object\n"
        "print(BaseAction is lagent.actions.BaseAction, hasattr(lagent.actions, 'nothing'))\n"
        "from lagent.distributed import HTTPAgentServer\n"
    )
    done = command("exec", "paths.py")
    assert done.stdout == "True False\n", done.stderr
    assert "leaves out Lagent's distributed. Instead, use `convo serve`" in done.stderr


def test_search_vendors_and_jinja_are_left_out(monkeypatch):
    monkeypatch.delenv("SEARXNG_URL", raising=False)
    with pytest.raises(ImportError, match=r"BingSearch\. Instead, use a SearXNG server"):
        WebBrowser("BingSearch", api_key="any")
    with pytest.raises(ImportError, match="jinja templates"):
        PromptTemplate("{{ a }}", "jinja")


def test_the_browser_searches_through_searxng(monkeypatch):
    class Searches(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"results": [{"url": "https://example.com", "title": self.path}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Searches) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SEARXNG_URL", url := f"http://127.0.0.1:{server.server_port}")
        with pytest.warns(UserWarning, match="through SearXNG"):
            executor = ActionExecutor(WebBrowser("BingSearch", api_key="any"))
        found = executor.forward("WebBrowser.search", {"query": ["tea", "jam"]}).format_result()
        private = executor.forward("WebBrowser.open_url", url)
        server.shutdown()
    assert "q=tea" in found and "q=jam" in found
    assert "private" in private.errmsg
