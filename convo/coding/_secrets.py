"""Tells which environment variables hold secrets, by their name or by the shape of their value."""

import os
import re
from functools import lru_cache

_SECRET_NAME = re.compile(
    r"""SECRET | PASSW(?:OR)?D | PASSPHRASE | CREDENTIAL | CONFIG_LIST | CONN(?:ECTION)?_?STR | WEBHOOK | APP_?ID
    | (?:KEY|TOKEN)(?![A-Z])
    | (?<![A-Z])(?:(?:API)?KEYS|PASS|PW|PAT|O?AUTH|AUTHORIZATION|BEARER|JWT|COOKIES?|CREDS|DSN|SAS)(?![A-Z])
    | (?:API|ACCESS|AUTH)_?TOKENS | _PWD
    | ^GIT_CONFIG_(?:COUNT|VALUE_)  # git fails if these come without their GIT_CONFIG_KEY_n""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"""://[^\s/:@]*+:[^\s/@]++@ | ://[\w-]{20,}+@                      # a URL with a password or a token
    | (?i:api[-_]?key|secret|passw(?:or)?d|token|[?&;](?:key|sig|pwd))["']?\s?[:=]\s?["']?[^\s/:]  # a setting
    | PRIVATE\ KEY----- | \bBearer\ \S | \beyJ[\w-]{8,}+\.eyJ
    | (?<![\w/.-])(?:sk|gsk|hf|gh[opsur]|github_pat|glpat|xox[a-z]|xai|pplx|nvapi|tvly|pypi|npm)[-_][\w-]{20}
    | \b(?:AKIA|ASIA)[A-Z0-9]{16} | \bAIza[\w-]{30}""",
    re.VERBOSE,
)


def environment_without_secrets() -> dict[str, str]:
    # Code that used convo itself would otherwise try to join the durable run that started it.
    return {name: value for name, value in os.environ.items() if name != "CONVO_RUN" and not is_secret(name, value)}


@lru_cache(maxsize=1024)  # every run asks about the same variables
def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
