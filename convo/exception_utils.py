"""AutoGen's exceptions."""

from convo.runtime._errors import ConvoError

__all__ = [
    "AgentNameConflict",
    "AgentNameConflictError",
    "InvalidCarryOverType",
    "InvalidCarryOverTypeError",
    "NoEligibleSpeaker",
    "NoEligibleSpeakerError",
    "SenderRequired",
    "SenderRequiredError",
    "UndefinedNextAgent",
    "UndefinedNextAgentError",
]


class _Explained(ConvoError):
    _usual_message = ""

    def __init__(self, message: str | None = None) -> None:
        self.message = message or self._usual_message
        super().__init__(self.message)


class AgentNameConflict(_Explained):
    """Several agents have a name that must be unique."""

    _usual_message = "Several agents have this name. Give each its own."


class NoEligibleSpeaker(_Explained):
    """Ends a group chat when it is raised while the next speaker is being chosen."""

    _usual_message = "Nobody may speak next."


class SenderRequired(_Explained):
    """A reply function's trigger is a name, and there is no sender to compare it with."""

    _usual_message = "A reply function is triggered by a sender's name, so pass sender."


class InvalidCarryOverType(_Explained):
    """A chat's `carryover` is neither a string nor a list."""

    _usual_message = "carryover must be a string or a list of strings."


class UndefinedNextAgent(_Explained):
    """The next speaker was to be chosen among agents who are not all in the group."""

    _usual_message = "The agents to choose from must all be in the group."


# AG2's names for the same.
AgentNameConflictError = AgentNameConflict
InvalidCarryOverTypeError = InvalidCarryOverType
NoEligibleSpeakerError = NoEligibleSpeaker
SenderRequiredError = SenderRequired
UndefinedNextAgentError = UndefinedNextAgent
