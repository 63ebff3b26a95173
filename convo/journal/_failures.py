"""Stores errors and raises them again. A replay must repeat an error that the program caught, to take the same path."""

from contextlib import suppress
from typing import Any

from convo.journal._format import Record
from convo.journal._rules import is_note_of_origin
from convo.journal._values import Unstorable, class_name, from_stored, loaded_classes, to_stored
from convo.runtime._budget import active_budgets
from convo.runtime._errors import BudgetExceeded, JournalError

# Journals name an error's class by its module, private or not. These have moved since a release stored them.
_MOVED = {
    "convo.agents._tool_reply:BadCall": "convo.agents._tool_calls:BadCall",
    "convo.coding._command_line:RunCancelledError": "convo.coding._executor:RunCancelledError",
    "convo.coding._docker_container:ContainerGoneError": "convo.coding._docker:ContainerGoneError",
    "convo.journal._redis_lease:LeaseLostError": "convo.journal._redis:LeaseLostError",
    "convo.journal._redis_lease:StoreUnavailableError": "convo.journal._redis:StoreUnavailableError",
}


# Built-in errors keep these outside their `__dict__`.
_BUILT_IN_ATTRIBUTES = ("errno", "strerror", "filename", "filename2", "name", "path", "value")


def describe_failure(error: Exception) -> Record:
    """Its classes and message, and those of its arguments and attributes that can be stored."""
    kinds = [class_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)]
    attributes = {name: value for name in _BUILT_IN_ATTRIBUTES if (value := getattr(error, name, None)) is not None}
    stored = {}
    for name, value in (attributes | vars(error) | {"args": error.args}).items():
        if not is_note_of_origin(name):
            with suppress(Unstorable):
                stored[name] = to_stored(value)
    failure: Record = {"error": list(dict.fromkeys(kinds)), "message": str(error), "attributes": stored}
    if isinstance(error, ExceptionGroup):
        failure |= {"message": error.message, "members": list(map(describe_failure, error.exceptions))}
    if isinstance(error, BudgetExceeded) and error.budget in (budgets := active_budgets()):
        failure |= {"limits": present_limits(), "refused_by": budgets.index(error.budget)}
    return failure


def present_limits() -> list[dict[str, float]]:
    return [budget._limits for budget in active_budgets()]


def recorded_failure(record: Record) -> Exception:
    """An error with the same message, which the same `except` clauses catch. A record cannot choose an import."""
    if any(name.startswith("openai:") for name in record["error"]):
        import openai  # noqa: F401
    if "members" in record:
        return ExceptionGroup(record["message"], list(map(recorded_failure, record["members"])))
    found = [kind for name in record["error"] for kind in loaded_classes(_MOVED.get(name, name), Exception)]
    kinds = list(dict.fromkeys(found)) or [RuntimeError]
    error = _of_its_own_class(kinds, record) or _of_a_stand_in_class(kinds, record)
    if isinstance(error, BudgetExceeded):
        budgets = dict(enumerate(active_budgets()))
        error.budget = budgets.get(record.get("refused_by", -1)) or budgets.get(len(budgets) - 1)
    return error


def _of_its_own_class(kinds: list[type], record: Record) -> Exception | None:
    if "args" in record.get("attributes", ()) and all(issubclass(kinds[0], kind) for kind in kinds):
        with suppress(Exception):  # its `__str__` may need what could not be stored
            error = _with_attributes(kinds[0], record)
            return error if str(error) == record["message"] else None
    return None


def _of_a_stand_in_class(kinds: list[type], record: Record) -> Exception:
    bases = [kind for kind in kinds if not any(other is not kind and issubclass(other, kind) for other in kinds)]
    members = {"__str__": lambda _: record["message"], "__module__": kinds[0].__module__}
    try:
        return _with_attributes(type(kinds[0].__name__, tuple(bases), members), record)
    except TypeError:  # the classes no longer fit together
        return RuntimeError(record["message"])


def _with_attributes(kind: Any, record: Record) -> Exception:
    error: Exception = kind.__new__(kind)
    error.args = (record["message"],)
    for name, stored in record.get("attributes", {}).items():
        with suppress(AttributeError, JournalError):  # one that is computed, or whose class is not loaded
            setattr(error, name, from_stored(stored))
    return error
