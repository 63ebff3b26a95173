"""What a call costs, by the price list that ships in `genai-prices`."""

import logging
import math
import time
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from convo.runtime._effects import token_details
from convo.runtime._imports import import_large

# Of the tokens written to a cache, those that are kept for an hour. genai-prices has the same name for them.
HOUR_LONG_WRITES = "cache_write_1h_tokens"

_PERIOD_SECONDS = 900  # some prices depend on the time of day


class _Rates(NamedTuple):
    """Dollars for a call, for each token, and on top of that for each token that a provider's cache reads or writes."""

    call: float
    input: float
    output: float
    cache_read: float
    cache_write: float
    hour_long: float  # on top of `cache_write`


class _Tariff:
    """One model's rates. The library is slow compared with a call, so it is asked once for each price tier."""

    def __init__(self, prices: Any) -> None:
        self._prices = prices
        self._tier_starts = sorted(
            {tier.start for each in vars(prices).values() for tier in getattr(each, "tiers", ())}
        )
        self._rates: dict[int, _Rates] = {}

    def rates(self, prompt_tokens: int) -> _Rates:
        tier = bisect_left(self._tier_starts, prompt_tokens)
        if tier not in self._rates:
            self._rates[tier] = self._probe(1 + (self._tier_starts[tier - 1] if tier else 0))
        return self._rates[tier]

    def _probe(self, prompt_tokens: int) -> _Rates:
        from genai_prices import Usage

        def total(**counts: int) -> Any:
            return self._prices.calc_price(Usage(**{"input_tokens": prompt_tokens, **counts}))["total_price"]

        call, base = total(input_tokens=0), total()
        extras = [total(**{name: 1}) - base for name in ("output_tokens", "cache_read_tokens", "cache_write_tokens")]
        extras.append(total(cache_write_tokens=1, **{HOUR_LONG_WRITES: 1}) - total(cache_write_tokens=1))
        return _Rates(float(call), float((base - call) / prompt_tokens), *map(float, extras))


def list_price(models: Iterable[str], base_url: str, usage: Any, service_tier: str | None = None) -> float | None:
    """Look up what a call costs.

    Args:
        models: Names for the model. The first that is listed is used.
        base_url: The server, whose own prices are preferred.
        usage: A Chat Completions usage dict, with at least `prompt_tokens` and `total_tokens`.
        service_tier: Such as "flex" or "priority", which some models price differently.

    Returns:
        The cost in US dollars, or None if no name is listed.
    """
    period = int(time.time() // _PERIOD_SECONDS)
    tariff = next(filter(None, (_tariff(model, base_url, service_tier, period) for model in models)), None)
    if tariff is None:
        return None
    prompt, output = _input_and_output_tokens(usage)
    read, written = _cache_counts(usage)
    rates = tariff.rates(prompt)
    cached = read * rates.cache_read + written * rates.cache_write
    if written and _is_amount(lasting := usage["prompt_tokens_details"].get(HOUR_LONG_WRITES)):
        cached += min(lasting, written) * rates.hour_long
    return round(rates.call + prompt * rates.input + output * rates.output + cached, 12)


def context_window(model: str) -> int | None:
    """The listed size of `model`'s context in tokens, or None if it is unknown."""
    listing = _listing(model)
    return listing.model.context_window if listing else None


def own_price(price: tuple[float, ...], usage: Any) -> float:
    """The cost of `usage` at an entry's own `price` for 1,000 tokens: input, output and, if given, cached input."""
    prompt, output = _input_and_output_tokens(usage)
    cached = _cache_counts(usage)[0] if len(price) > 2 else 0
    return ((prompt - cached) * price[0] + output * price[1] + cached * price[-1]) / 1000


def reported_cost(usage: Any) -> float | None:
    """What the server says in `usage` that the call cost, in US dollars, or None if it does not say."""
    cost = usage.get("cost")
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost")
    if _is_amount(ticks := usage.get("cost_in_usd_ticks")):  # xAI
        cost = ticks / 1e10
    if not _is_amount(cost):
        return None
    # With the user's own key, OpenRouter's cost is only its fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    return float(cost + upstream if _is_amount(upstream) else cost)


@lru_cache(maxsize=256)
def warn_unpriced(model: str) -> None:
    """Log a warning, once for each `model`, that its price is unknown."""
    logging.getLogger("convo").warning(
        'No price is known for %s, so its cost shows as 0. Add "price": [input, output], per 1,000 tokens.', model
    )


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _cache_counts(usage: Any) -> tuple[int, int]:
    """The input tokens that the server read from its cache, and those that it wrote there."""
    details = token_details(usage)
    read, written = details["cached_tokens"], details["cache_write_tokens"]
    # If the server's counts do not add up, take no discount.
    return (read, written) if read + written <= usage["prompt_tokens"] else (0, 0)


def _input_and_output_tokens(usage: Any) -> tuple[int, int]:
    """Gemini counts thinking only in the total, so output is whatever is not input."""
    return usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"]


@lru_cache(maxsize=256)
def _tariff(model: str, base_url: str, service_tier: str | None, period: int) -> _Tariff | None:
    listing = _listing(model, base_url, datetime.fromtimestamp(period * _PERIOD_SECONDS + 1, UTC), service_tier)
    return _Tariff(listing.model_price) if listing else None


def _listing(model: str, base_url: str | None = None, when: datetime | None = None, tier: str | None = None) -> Any:
    import_large("genai_prices.data")
    import genai_prices

    nothing = genai_prices.Usage(input_tokens=0)
    context: Any = {"service_tier": tier} if tier else None
    for url in (base_url, None):
        with suppress(LookupError):
            return genai_prices.calc_price(
                nothing, model, provider_api_url=url, genai_request_timestamp=when, price_context=context
            )
    return None
