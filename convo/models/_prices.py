"""What a call costs, by the price list that ships in `genai-prices`."""

import logging
import time
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from convo.runtime._imports import import_large

_PERIOD_SECONDS = 900  # some prices depend on the time of day


class _Rates(NamedTuple):
    """Dollars for a call, for each token, and on top of that for each token that a provider's cache reads or writes."""

    call: float
    input: float
    output: float
    cache_read: float
    cache_write: float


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
        extras = (total(**{name: 1}) - base for name in ("output_tokens", "cache_read_tokens", "cache_write_tokens"))
        return _Rates(float(call), float((base - call) / prompt_tokens), *map(float, extras))


def list_price(models: Iterable[str], base_url: str, usage: Any) -> float | None:
    """Look up what a call costs.

    Args:
        models: Names for the model. The first that is listed is used.
        base_url: The server, whose own prices are preferred.
        usage: A Chat Completions usage dict, with at least `prompt_tokens` and `total_tokens`.

    Returns:
        The cost in US dollars, or None if no name is listed.
    """
    period = int(time.time() // _PERIOD_SECONDS)
    tariff = next(filter(None, (_tariff(model, base_url, period) for model in models)), None)
    if tariff is None:
        return None
    prompt, output = _input_and_output_tokens(usage)
    details = usage.get("prompt_tokens_details")
    counts = (details.get(name) if isinstance(details, dict) else 0 for name in ("cached_tokens", "cache_write_tokens"))
    read, written = (count if isinstance(count, int) else 0 for count in counts)
    if read + written > prompt:  # the server's counts do not add up, so take no discount
        read = written = 0
    rates = tariff.rates(prompt)
    cached = read * rates.cache_read + written * rates.cache_write
    return round(rates.call + prompt * rates.input + output * rates.output + cached, 12)


def context_window(model: str) -> int | None:
    """The listed size of `model`'s context in tokens, or None if it is unknown."""
    listing = _listing(model)
    return listing.model.context_window if listing else None


def own_price(price: tuple[float, float], usage: Any) -> float:
    """The cost of `usage` at an entry's own `price`, which is for 1,000 input and 1,000 output tokens."""
    prompt, output = _input_and_output_tokens(usage)
    return (prompt * price[0] + output * price[1]) / 1000


@lru_cache(maxsize=256)
def warn_unpriced(model: str) -> None:
    """Log a warning, once for each `model`, that its price is unknown."""
    logging.getLogger("convo").warning(
        'No price is known for %s, so its cost shows as 0. Add "price": [input, output], per 1,000 tokens.', model
    )


def _input_and_output_tokens(usage: Any) -> tuple[int, int]:
    """Gemini counts thinking only in the total, so output is whatever is not input."""
    return usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"]


@lru_cache(maxsize=256)
def _tariff(model: str, base_url: str, period: int) -> _Tariff | None:
    listing = _listing(model, base_url, datetime.fromtimestamp(period * _PERIOD_SECONDS + 1, UTC))
    return _Tariff(listing.model_price) if listing else None


def _listing(model: str, base_url: str | None = None, when: datetime | None = None) -> Any:
    import_large("genai_prices.data")
    import genai_prices

    nothing = genai_prices.Usage(input_tokens=0)
    for url in (base_url, None):
        with suppress(LookupError):
            return genai_prices.calc_price(nothing, model, provider_api_url=url, genai_request_timestamp=when)
    return None
