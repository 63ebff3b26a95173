"""What an attempt at a model call may cost, judged from its size and from the replies so far."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from convo.runtime._chat import Usage
from convo.runtime._errors import ConfigError

# The dollars for so many prompt and completion tokens. Raises `ConfigError` if no price is known.
Quote = Callable[[int, int], float]

ORDINARY_IMAGE_TOKENS = 5000  # above what most vendors bill for a large image
DEAREST_IMAGE_TOKENS = 50_000  # gpt-4o-mini bills up to 48,169

_LARGE_IMAGE_FACTOR = 6  # the largest image against the smallest, at gpt-4o-mini's rates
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
    """A request to one entry, in tokens.

    Attributes:
        least: The prompt, with an efficient tokenizer.
        generous: The prompt, with a poor one.
        most: The prompt, with a token for every byte, and without its `unrated_images`.
        unrated_images: The number of images for which the model's rate is not known beforehand.
        has_media: Whether the prompt has parts other than text.
        reply_limit: The limit on all choices together, or 0 if the entry sets none.
        choices: The number of replies that it asks for.
    """

    least: int
    generous: int
    most: int
    unrated_images: int
    has_media: bool
    reply_limit: int
    choices: int


@dataclass(eq=False)
class Attempt:
    """A request to one entry of a config list. It is measured only if a budget needs its size."""

    model: str
    quote: Quote
    measure: Callable[[], CallSize]

    @cached_property
    def size(self) -> CallSize:
        return self.measure()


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
        self._image_rates: dict[str, int] = {}
        self._known_losses: WeakKeyDictionary[Attempt, Spending] = WeakKeyDictionary()

    def learn(self, attempt: Attempt, usage: Usage) -> None:
        size, prompt, reply, cost = attempt.size, usage["prompt_tokens"], _reply_tokens(usage), usage["cost"]
        self._last, basis = (size, usage), self._basis_of_losses()
        self._longest_choice = max(self._longest_choice, -(-reply // size.choices))
        for has_media in {size.has_media, True}:
            self._overhead[has_media] = max(self._overhead[has_media], prompt - size.generous)
        seen = self._costs.setdefault(attempt.model, _SeenCost())
        if self._limits_usd and cost > _price_if_known(attempt.quote, prompt, reply):
            per_token = cost / max(prompt + reply, 1)
            self._costs[attempt.model] = _SeenCost(max(seen.per_token, per_token), max(seen.per_call, cost))
        if self._basis_of_losses() != basis:
            self._known_losses.clear()

    def learn_image_rate(self, attempt: Attempt, usage: Usage) -> None:
        """Only for a `usage` that this very entry counted, since it lowers a bound."""
        if images := attempt.size.unrated_images:
            rate = (usage["prompt_tokens"] - attempt.size.least) // images
            self._image_rates[attempt.model] = max(self._image_rates.get(attempt.model, 0), rate)

    def likely(self, candidates: Sequence[Attempt]) -> Spending:
        """A low estimate, so that a call which would fit is not refused."""
        return _highest(map(self._likely, candidates))

    def most(self, candidates: Sequence[Attempt]) -> Spending:
        """The upper bound of whichever attempt is made, if `can_bound` it."""
        return _highest(map(self._most, candidates))

    def can_bound(self, candidates: Sequence[Attempt]) -> bool:
        # A custom client quotes 0, and tells its cost only afterwards.
        is_priced = not self._limits_usd or any(each.model in self._costs or each.quote(1, 1) for each in candidates)
        return self._last is not None and is_priced

    def if_lost(self, attempt: Attempt) -> Spending:
        """What to charge for an attempt that may have been billed, although no usage came back."""
        size = attempt.size
        prompt, reply = self._with_overhead(size, size.generous), size.reply_limit or self._longest_reply(size)
        usd = max(_price_if_known(attempt.quote, prompt, reply), self._seen_cost(attempt.model, prompt, reply))
        return Spending(usd, prompt + reply)

    def each_if_lost(self, attempts: Iterable[Attempt]) -> list[Spending]:
        """`if_lost` for each, kept until a reply changes it. A journal asks about all in flight for every record."""
        known = self._known_losses
        return [known.get(each) or known.setdefault(each, self.if_lost(each)) for each in attempts]

    def if_uncounted(self, attempt: Attempt, usage: Usage) -> Spending:
        """What to charge for a reply whose prompt has only the usual estimate, which may be far below the bill."""
        prompt, reply = max(attempt.size.generous, usage["prompt_tokens"]), _reply_tokens(usage)
        return Spending(max(usage["cost"], _price_if_known(attempt.quote, prompt, reply)), prompt + reply)

    def _basis_of_losses(self) -> object:
        """All that has been learnt which `if_lost` depends on."""
        return self._longest_choice, self._overhead.copy(), self._costs.copy()

    def _likely(self, attempt: Attempt) -> Spending:
        size = attempt.size
        prompt, reply, last_cost = size.least, 0, 0.0
        if self._last:
            last_size, last = self._last
            # A prompt that has grown takes what it took before. Of a smaller one, only the template is the same.
            excess = max(0, last["prompt_tokens"] - last_size.least)
            has_grown = size.most >= last_size.most and size.unrated_images >= last_size.unrated_images
            prompt += excess if has_grown else min(excess, _TEMPLATE_TOKENS)
            reply, last_cost = _reply_tokens(last), last["cost"]
        reply = min(reply, size.reply_limit or reply)
        return Spending((attempt.quote(prompt, reply) or last_cost) if self._limits_usd else 0, prompt + reply)

    def _most(self, attempt: Attempt) -> Spending:
        size = attempt.size
        prompt = self._with_overhead(size, size.most + size.unrated_images * self._most_per_image(attempt.model))
        reply = self._longest_reply(size)
        if not self._limits_usd:
            return Spending(0, prompt + reply)
        usd = max(attempt.quote(prompt * _CACHE_WRITE_FACTOR, reply), self._seen_cost(attempt.model, prompt, reply))
        return Spending(usd, prompt + reply)

    def _most_per_image(self, model: str) -> int:
        if (seen := self._image_rates.get(model)) is None:
            return DEAREST_IMAGE_TOKENS
        return max(ORDINARY_IMAGE_TOKENS, seen, min(seen * _LARGE_IMAGE_FACTOR, DEAREST_IMAGE_TOKENS))

    def _with_overhead(self, size: CallSize, prompt: int) -> int:
        return prompt + _TEMPLATE_TOKENS + self._overhead[size.has_media]

    def _longest_reply(self, size: CallSize) -> int:
        return max(size.reply_limit, self._longest_choice * size.choices) or _UNKNOWN_REPLY_TOKENS * size.choices

    def _seen_cost(self, model: str, prompt: int, reply: int) -> float:
        seen = self._costs.get(model, _SeenCost())
        return max(seen.per_call, seen.per_token * (prompt + reply * _OUTPUT_PRICE_FACTOR))


def _highest(amounts: Iterable[Spending]) -> Spending:
    usd, tokens = zip(*((each.usd, each.tokens) for each in amounts), strict=True)
    return Spending(max(usd), max(tokens))


def _reply_tokens(usage: Usage) -> int:
    return usage["total_tokens"] - usage["prompt_tokens"]


def _price_if_known(quote: Quote, prompt: int, reply: int) -> float:
    with suppress(ConfigError):
        return quote(prompt, reply)
    return 0
