"""Finding the chat that `convo chat --continue` means, and beginning a new one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from convo.cli._setup import fresh_name
from convo.cli._terminal import OPTIONS_KEY, resume_hint, tell
from convo.journal import JournalError, RunBusyError, _manage
from convo.journal._store import _JOURNAL_FILE, FileStore
from convo.runtime._errors import ConfigError
from convo.teams._chat_log import CHAT_KEY, ChatLog


def new_chat(store: FileStore, first_message: str, options: dict[str, Any]) -> ChatLog:
    log = ChatLog(store, fresh_name(first_message, store))
    log.begin({"task": first_message, "folder": str(Path.cwd())}, [], options=lasting(options))
    return log


def stored_chat(store: FileStore, name: str) -> ChatLog:
    """The chat with this name, or with "" the latest. A run of `convo run` is copied, so that it still replays."""
    if name:
        about = _manage.about(_manage.history_of(store, name))
        if OPTIONS_KEY in about:  # it may have a chat already
            family = (each for each in _latest_first(store) if name in (each[0], _continues(each[1])))
            name, about = next(family)
        elif CHAT_KEY not in about:
            raise ConfigError(f"The run {name!r} is not one of `convo chat` or `convo run`. {resume_hint(name, about)}")
    elif latest := next(_latest_first(store, warn=True), None):
        name, about = latest
    else:
        raise ConfigError(f"There is no chat to go on with under {store.home}. Start one with: convo chat")
    if CHAT_KEY in about:
        return ChatLog(store, name)
    if store.is_open(name):
        raise RunBusyError(f"The run {name!r} is still going. Wait for it to end, or stop it.")
    log = ChatLog(store, fresh_name(about["task"], store))
    facts = {"task": about["task"], "folder": about["folder"]}
    log.begin(facts, store.read(name) or [], options=lasting(about[OPTIONS_KEY]), continues=name)
    return log


def lasting(options: dict[str, Any]) -> dict[str, Any]:
    """The options that a chat keeps. Leave to run code unasked is given anew each time."""
    return {option: value for option, value in options.items() if option != "yes"}


def _continues(about: dict[str, Any]) -> str | None:
    name: str | None = about.get(CHAT_KEY, {}).get("continues")
    return name


def _latest_first(store: FileStore, *, warn: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
    """The chats and the runs of `convo run`, by when they were last written to."""
    for name in sorted(store.names(), key=lambda name: -(store._runs / name / _JOURNAL_FILE).stat().st_mtime_ns):
        try:
            about = _manage.about(_manage.history_of(store, name))
        except JournalError as error:
            if warn:
                tell(f"Passing over the run {name}. {error}")
            continue
        if about.keys() & {CHAT_KEY, OPTIONS_KEY}:
            yield name, about
