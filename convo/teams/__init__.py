"""Teams of agents, described in YAML or JSON."""

from convo.teams._conversation import load_conversation, save_conversation
from convo.teams._file import TeamFile, load_team
from convo.teams._team import Team, TeamResult

__all__ = ["Team", "TeamFile", "TeamResult", "load_conversation", "load_team", "save_conversation"]
