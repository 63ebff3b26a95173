"""An MCP server of the 2025 protocol, without the SDK: quick to start, one tool a page, and awkward names.

With the argument `stubborn`, it does not exit when its input closes.
"""

import json
import os
import sys
import time

NAMES = ["pid", "echo", "files.read", "files/read", "files_read", "notes.list", "天气", "时间", "x" * 70, "x" * 71]


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "old", "version": "1"},
        }
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        more = {"nextCursor": str(page + 1)} if page + 1 < len(NAMES) else {}
        return {"tools": [{"name": NAMES[page], "inputSchema": {"type": "object"}}], **more}
    if method != "tools/call":
        return None
    if params["name"] == "echo":
        return {"content": [], "structuredContent": params["arguments"]}
    return {"content": [{"type": "text", "text": str(os.getpid()) if params["name"] == "pid" else params["name"]}]}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params") or {})
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
if "stubborn" in sys.argv:
    time.sleep(120)
