"""What `run()` costs beside `initiate_chat`, for the same model calls.

    python benchmarks/run.py

Each task is one question, or a tool call and an answer, against a loopback server. The two ways take turns, and each
figure is this process's CPU for a model call, the least of several batches.
"""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import Process, SimpleQueue

import convo

BATCHES, CALLS_IN_BATCH = 60, 100


class Model(BaseHTTPRequestHandler):
    """Calls the tool as many times as the task says, and then answers."""

    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        done = sum(message["role"] == "tool" for message in messages)
        call = {"id": f"call_{done}", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
        message = {"content": "It is 3. TERMINATE"} if done == int(messages[1]["content"]) else {"tool_calls": [call]}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": None, **message}}
        usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
        body = json.dumps({"id": "1", "model": "gpt-4o", "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(ports):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    ports.put(server.server_port)
    server.serve_forever()


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def cpu_a_call(task, calls):
    tasks, before = CALLS_IN_BATCH // calls, time.process_time()
    for _ in range(tasks):
        assert len(task(str(calls - 1))) == 2 * calls
    return (time.process_time() - before) / (tasks * calls) * 1000


def main():
    server = Process(target=serve, args=(ports := SimpleQueue(),), daemon=True)
    server.start()
    config = {"model": "gpt-4o", "api_key": "sk-test", "base_url": f"http://127.0.0.1:{ports.get()}/v1"}
    agent = convo.ConversableAgent("agent", llm_config=config, functions=[add])
    user = convo.ConversableAgent("user", human_input_mode="NEVER", function_map={"add": add})
    ways = [
        lambda task: user.initiate_chat(agent, message=task, silent=True).chat_history,
        lambda task: agent.run(task).messages,
    ]
    print("| Model calls in a task | `initiate_chat`, ms | `run`, ms | Ratio |\n|---|---|---|---|")
    for calls in (1, 2, 3, 10):
        batches = [[cpu_a_call(way, calls) for way in ways] for _ in range(BATCHES)]
        chat, run = map(min, zip(*batches, strict=True))
        print(f"| {calls} | {chat:.2f} | {run:.2f} | {run / chat:.2f} |", flush=True)


if __name__ == "__main__":
    main()
