"""AutoGen's exceptions."""

from convo.runtime._errors import ConvoError

__all__ = ["AgentNameConflict", "InvalidCarryOverType", "NoEligibleSpeaker", "SenderRequired", "UndefinedNextAgent"]


class _Explained(ConvoError):
    _usual_message = ""

    def __init__(self, message: str | None = None) -> None:
        self.message = message or self._usual_message
        super().__init__(self.message)


class AgentNameConflict(_Explained):
    _usual_message = "Several agents have this name. Give each its own."


class NoEligibleSpeaker(_Explained):
    """Ends a group chat when it is raised while the next speaker is being chosen."""

    _usual_message = "Nobody may speak next."


class SenderRequired(_Explained):
    _usual_message = "A reply function is triggered by a sender's name, so pass sender."


class InvalidCarryOverType(_Explained):
    _usual_message = "carryover must be a string or a list of strings."


class UndefinedNextAgent(_Explained):
    _usual_message = "The agents to choose from must all be in the group."
