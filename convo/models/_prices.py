"""What a call costs: by the price list, by an entry's own price, or as its server reports."""

import logging
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from convo.models._tariffs import HOUR_LONG_WRITES, listing_of, tariff_of
from convo.runtime._effects import token_details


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
    for model in models:
        if tariff := tariff_of(model, base_url, service_tier):
            break
    else:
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
    listing = listing_of(model)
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
