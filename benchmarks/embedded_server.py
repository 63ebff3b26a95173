"""The embedded model behind a Chat Completions endpoint on loopback, so that any framework can be measured on it.

python benchmarks/embedded_server.py PORT
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import convo


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        options = {key: request[key] for key in ("messages", "max_tokens", "temperature") if key in request}
        response = convo.OpenAIWrapper(api_type="local").create(**options)
        body = json.dumps({**response.model_dump(), "id": "local", "created": 0}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
