"""A model's rates, from the price list that ships in `genai-prices`.

Loading that list takes a third of a program's start, so rates that were looked up once are kept in a small file.
"""

import hashlib
import importlib.util
import json
import os
import sys
import time
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from convo.runtime._imports import import_large
from convo.version import __version__

# Of the tokens written to a cache, those that are kept for an hour. genai-prices has the same name for them.
HOUR_LONG_WRITES = "cache_write_1h_tokens"

_PERIOD_SECONDS = 900  # some prices depend on the date, or on the time of day
_MOST_KEPT = 256


class Rates(NamedTuple):
    """Dollars for a call, for each token, and on top of that for each token that a provider's cache reads or writes."""

    call: float
    input: float
    output: float
    cache_read: float
    cache_write: float
    hour_long: float  # on top of `cache_write`


class Tariff(NamedTuple):
    """One model's rates. Each tier but the first applies to prompts of more tokens than its start."""

    tier_starts: list[int]
    tiers: list[Rates]

    def rates(self, prompt_tokens: int) -> Rates:
        return self.tiers[bisect_left(self.tier_starts, prompt_tokens)]


def tariff_of(model: str, base_url: str, service_tier: str | None) -> Tariff | None:
    """The present rates of `model`, by preference those of the server at `base_url`. None if it is not listed."""
    return _tariff(model, base_url, service_tier, int(time.time() // _PERIOD_SECONDS))


def listing_of(model: str, base_url: str | None = None, when: datetime | None = None, tier: str | None = None) -> Any:
    """The list's own record of `model`, or None."""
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


@lru_cache(maxsize=256)
def _tariff(model: str, base_url: str, service_tier: str | None, period: int) -> Tariff | None:
    # A digest, since the address may hold a password.
    key = hashlib.sha256(ascii((model, base_url, service_tier, _edition_of_list())).encode()).hexdigest()
    if "genai_prices" not in sys.modules:  # once it is loaded, the program may have updated its prices
        with suppress(LookupError, TypeError, ValueError):
            only_in_period, kept = _read_kept()[key]
            if only_in_period in (None, period):
                return None if kept is None else Tariff(kept[0], [Rates(*rates) for rates in kept[1]])
    listing = listing_of(model, base_url, datetime.fromtimestamp(period * _PERIOD_SECONDS + 1, UTC), service_tier)
    tariff = _worked_out(listing.model_price) if listing else None
    if _list_is_as_shipped():
        changes = listing and (isinstance(listing.model.prices, list) or service_tier)
        _keep(key, [period if changes else None, tariff])
    return tariff


def _worked_out(prices: Any) -> Tariff:
    """The library is slow compared with a call, so it is asked only for each tier."""
    starts = sorted({tier.start for each in vars(prices).values() for tier in getattr(each, "tiers", ())})
    return Tariff(starts, [_rates_at(prices, start + 1) for start in (0, *starts)])


def _rates_at(prices: Any, prompt_tokens: int) -> Rates:
    from genai_prices import Usage

    def total(**counts: int) -> Any:
        return prices.calc_price(Usage(**{"input_tokens": prompt_tokens, **counts}))["total_price"]

    call, base = total(input_tokens=0), total()
    extras = [total(**{name: 1}) - base for name in ("output_tokens", "cache_read_tokens", "cache_write_tokens")]
    extras.append(total(cache_write_tokens=1, **{HOUR_LONG_WRITES: 1}) - total(cache_write_tokens=1))
    return Rates(float(call), float((base - call) / prompt_tokens), *map(float, extras))


def _edition_of_list() -> object:
    """Changes when either package is upgraded."""
    spec = importlib.util.find_spec("genai_prices")
    with suppress(OSError):  # a frozen program has no such file, and cannot be upgraded in part
        data = Path((spec and spec.origin) or "genai_prices").with_name("data.py").stat()
        return __version__, data.st_size, data.st_mtime_ns
    return __version__


def _list_is_as_shipped() -> bool:
    from genai_prices import data, data_snapshot

    return data_snapshot.get_snapshot().providers is data.providers


def _file() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("convo", appauthor=False) / "prices.json"


def _read_kept() -> dict[str, Any]:
    try:
        return dict(json.loads(_file().read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _keep(key: str, value: object) -> None:
    """The file is only a short cut, so it is no matter if it cannot be written, or if two writers collide."""
    newest = list((_read_kept() | {key: value}).items())[-_MOST_KEPT:]
    with suppress(OSError):
        (file := _file()).parent.mkdir(parents=True, exist_ok=True)
        (draft := file.with_suffix(f".{os.getpid()}")).write_text(json.dumps(dict(newest)))
        draft.replace(file)
