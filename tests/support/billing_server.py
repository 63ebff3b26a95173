"""A model server that keeps its own account of what it would bill."""

import asyncio
import json

from model_server import ModelServer, http


class BillingServer(ModelServer):
    """Bills a token for four ASCII characters, two for any other, 1,500 for an image, and each choice at its limit.

    `fate(body)` says how a request ends: "answer", "no usage", "drop", "hang", "garbage" or "refuse". Only a refusal is
    free. A request's `rate` is its dollars for 1,000 tokens. `bills` has the tokens and dollars of each request.
    """

    def __init__(self, fate=lambda body: "answer", latency=0.005):
        super().__init__([], latency)
        self.fate, self.bills = fate, []

    def entry(self, rate=1, **settings):
        return self.config(price=rate, rate=rate, **settings)

    async def respond(self, path, raw):
        self.requests.append(body := json.loads(raw))
        if (fate := self.fate(body)) == "refuse":
            return http(503, b"{}")
        prompt = _tokens(body.get("tools", "")) + sum(_tokens(each["content"]) for each in body["messages"])
        limit, choices = body.get("max_tokens") or body["max_completion_tokens"], body.get("n", 1)
        total = prompt + limit * choices
        self.bills.append({"tokens": total, "usd": total * body["rate"] / 1000})
        await asyncio.sleep(60 if fate == "hang" else self.latency)
        if fate in ("drop", "hang"):
            return None
        usage = {"prompt_tokens": prompt, "completion_tokens": limit * choices}
        reply = {
            "choices": [{"message": {"content": "word" * limit}, "finish_reason": "length"}] * choices,
            "usage": dict.fromkeys(usage, 0) if fate == "no usage" else usage,
        }
        return http(200, b"<html>" if fate == "garbage" else json.dumps(reply).encode())


def _tokens(value):
    if isinstance(value, list):
        return sum(1500 if "image_url" in part else _tokens(part.get("text") or json.dumps(part)) for part in value)
    plain = len(value.encode("ascii", "ignore"))
    return plain // 4 + 2 * (len(value) - plain)
