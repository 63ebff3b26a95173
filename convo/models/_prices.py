"""What a call costs, by the price list that ships in `genai-prices`."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from typing import Any


def list_price(models: Iterable[str], base_url: str, usage: Any) -> float | None:
    """The cost in US dollars under the first of these names that is listed, or None if none is."""
    import genai_prices

    listing = next(filter(None, (_listing(model, base_url) for model in models)), None)
    if listing is None:
        return None
    prompt, completion = usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"]
    details = usage.get("prompt_tokens_details")
    details = details if isinstance(details, dict) else {}
    cached = {
        "cache_read_tokens": details.get("cached_tokens"),
        "cache_write_tokens": details.get("cache_write_tokens"),
    }
    model, provider = listing
    try:
        counted = genai_prices.Usage(input_tokens=prompt, output_tokens=completion, **cached)
        return float(model.calc_price(counted, provider).total_price)
    except (ValueError, TypeError):  # the server's counts do not add up, so take no discount
        counted = genai_prices.Usage(input_tokens=prompt, output_tokens=completion)
        return float(model.calc_price(counted, provider).total_price)


def own_price(price: tuple[float, float], usage: Any) -> float:
    """Gemini counts thinking only in the total, so output is whatever is not input."""
    prompt: int = usage["prompt_tokens"]
    output: int = usage["total_tokens"] - prompt
    return (prompt * price[0] + output * price[1]) / 1000


@lru_cache(maxsize=256)
def warn_unpriced(model: str) -> None:
    logging.getLogger("convo").warning(
        'No price is known for %s, so its cost shows as 0. Add "price": [input, output], per 1,000 tokens.', model
    )


@lru_cache(maxsize=256)
def _listing(model: str, base_url: str) -> tuple[Any, Any] | None:
    import genai_prices

    nothing = genai_prices.Usage(input_tokens=0)
    for url in (base_url, None):
        try:
            found = genai_prices.calc_price(nothing, model, provider_api_url=url)
        except LookupError:
            continue
        return found.model, found.provider
    return None
