"""Stores errors and raises them again. A replay must repeat an error that the program caught, to take the same path."""

import sys
from contextlib import suppress

from convo.journal._format import Record
from convo.runtime._budget import active_budgets
from convo.runtime._errors import BudgetExceeded

# Journals name an error's class by its module, private or not. These have moved since a release stored them.
_MOVED = {
    "convo.agents._tool_reply:BadCall": "convo.agents._tool_calls:BadCall",
    "convo.coding._command_line:RunCancelledError": "convo.coding._executor:RunCancelledError",
    "convo.coding._docker_container:ContainerGoneError": "convo.coding._docker:ContainerGoneError",
    "convo.journal._redis_lease:LeaseLostError": "convo.journal._redis:LeaseLostError",
    "convo.journal._redis_lease:StoreUnavailableError": "convo.journal._redis:StoreUnavailableError",
}


def describe_failure(error: Exception) -> Record:
    kinds = [f"{kind.__module__}:{kind.__name__}" for kind in type(error).__mro__ if issubclass(kind, Exception)]
    return {"error": list(dict.fromkeys(kinds)), "message": str(error)}


def recorded_failure(record: Record) -> Exception:
    """An error with the same message, which the same `except` clauses catch. A record cannot choose an import."""
    if any(name.startswith("openai:") for name in record["error"]):
        import openai  # noqa: F401
    paths = (_MOVED.get(name, name).partition(":") for name in record["error"])
    found = (getattr(sys.modules.get(module), name, None) for module, _, name in paths)
    kinds = [kind for kind in found if isinstance(kind, type) and issubclass(kind, Exception)] or [RuntimeError]
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    error: Exception = RuntimeError(record["message"])
    with suppress(TypeError):
        error = type(kinds[0].__name__, tuple(dict.fromkeys(kinds)), members)(record["message"])
    if isinstance(error, BudgetExceeded):
        error.budget = next(reversed(active_budgets()), None)
    return error
