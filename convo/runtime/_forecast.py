"""What an attempt at a model call may cost, judged from its size and from the replies so far."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from convo.runtime._chat import Usage
from convo.runtime._errors import ConfigError

# The dollars for so many prompt and completion tokens. Raises `ConfigError` if no price is known.
Quote = Callable[[int, int], float]

_TEMPLATE_TOKENS = 100  # what a server's chat template may add to any prompt
_UNKNOWN_REPLY_TOKENS = 256  # for a lost reply that had no limit, until one has been seen
_CACHE_WRITE_FACTOR = 2  # the dearest write to a prompt cache, against plain input
_OUTPUT_PRICE_FACTOR = 8  # output against input, where only a call's whole cost is known


@dataclass(frozen=True, slots=True)
class Spending:
    usd: float = 0
    tokens: float = 0
    calls: float = 0
    seconds: float = 0

    @staticmethod
    def _of(usage: Usage, calls: int = 1) -> "Spending":
        return Spending() if usage["cached"] else Spending(usage["cost"], usage["total_tokens"], calls)

    def _plus(self, other: "Spending") -> "Spending":
        return Spending(self.usd + other.usd, self.tokens + other.tokens, self.calls + other.calls, self.seconds)


class CallSize(NamedTuple):
    """A request in tokens, whichever entry of its config list answers.

    Attributes:
        least: The prompt, with an efficient tokenizer.
        generous: The prompt, with a poor one.
        most: The prompt, with a token for every byte.
        has_media: Whether the prompt has parts other than text.
        is_bounded: False if `most` leaves out a part that could be of any size, such as audio.
        reply_limit: The limit on all choices together, or 0 if no entry sets one.
        choices: The number of replies that it asks for.
    """

    least: int
    generous: int
    most: int
    has_media: bool
    is_bounded: bool
    reply_limit: int
    choices: int


class _SeenCost(NamedTuple):
    """The most that a model's replies have cost, of those that cost more than their quote."""

    per_token: float = 0
    per_call: float = 0


class Forecast:
    """One budget's knowledge of what calls take. It is not thread-safe."""

    def __init__(self, *, limits_usd: bool) -> None:
        self._limits_usd = limits_usd
        self._last: tuple[CallSize, Usage] | None = None
        self._longest_choice = 0
        # What servers have billed beyond a generous count, for prompts without media and with.
        self._overhead = {False: 0, True: 0}
        self._costs: dict[str, _SeenCost] = {}

    def learn(self, model: str, size: CallSize, quote: Quote, usage: Usage) -> None:
        prompt, reply, cost = usage["prompt_tokens"], _reply_tokens(usage), usage["cost"]
        self._last = size, usage
        self._longest_choice = max(self._longest_choice, -(-reply // size.choices))
        for has_media in {size.has_media, True}:
            self._overhead[has_media] = max(self._overhead[has_media], prompt - size.generous)
        seen = self._costs.setdefault(model, _SeenCost())
        if self._limits_usd and cost > _price_if_known(quote, prompt, reply):
            self._costs[model] = _SeenCost(max(seen.per_token, cost / max(prompt + reply, 1)), max(seen.per_call, cost))

    def likely(self, size: CallSize, quote: Quote) -> Spending:
        """A low estimate, so that a call which would fit is not refused."""
        prompt, reply, last_cost = size.least, 0, 0.0
        if self._last:
            last_size, last = self._last
            # A prompt that has grown takes what it took before. Of a smaller one, only the template is the same.
            excess = max(0, last["prompt_tokens"] - last_size.least)
            prompt += excess if size.most >= last_size.most else min(excess, _TEMPLATE_TOKENS)
            reply, last_cost = _reply_tokens(last), last["cost"]
        reply = min(reply, size.reply_limit or reply)
        return Spending((quote(prompt, reply) or last_cost) if self._limits_usd else 0, prompt + reply)

    def most(self, model: str, size: CallSize, quote: Quote) -> Spending:
        """The upper bound of an attempt, if `can_bound` it."""
        prompt, reply = self._with_overhead(size, size.most), self._longest_reply(size)
        if not self._limits_usd:
            return Spending(0, prompt + reply)
        usd = max(quote(prompt * _CACHE_WRITE_FACTOR, reply), self._seen_cost(model, prompt, reply))
        return Spending(usd, prompt + reply)

    def can_bound(self, model: str, size: CallSize, quote: Quote) -> bool:
        # A custom client quotes 0, and tells its cost only afterwards.
        is_priced = not self._limits_usd or model in self._costs or quote(1, 1) > 0
        return self._last is not None and size.is_bounded and is_priced

    def if_lost(self, model: str, size: CallSize, quote: Quote) -> Spending:
        """What to charge for an attempt that may have been billed, although no usage came back."""
        prompt, reply = self._with_overhead(size, size.generous), size.reply_limit or self._longest_reply(size)
        usd = max(_price_if_known(quote, prompt, reply), self._seen_cost(model, prompt, reply))
        return Spending(usd, prompt + reply)

    def _with_overhead(self, size: CallSize, prompt: int) -> int:
        return prompt + _TEMPLATE_TOKENS + self._overhead[size.has_media]

    def _longest_reply(self, size: CallSize) -> int:
        return max(size.reply_limit, self._longest_choice * size.choices) or _UNKNOWN_REPLY_TOKENS * size.choices

    def _seen_cost(self, model: str, prompt: int, reply: int) -> float:
        seen = self._costs.get(model, _SeenCost())
        return max(seen.per_call, seen.per_token * (prompt + reply * _OUTPUT_PRICE_FACTOR))


def _reply_tokens(usage: Usage) -> int:
    return usage["total_tokens"] - usage["prompt_tokens"]


def _price_if_known(quote: Quote, prompt: int, reply: int) -> float:
    with suppress(ConfigError):
        return quote(prompt, reply)
    return 0
