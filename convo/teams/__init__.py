"""Teams of agents, described in YAML or JSON."""

from convo.teams._file import TeamFile, load_team
from convo.teams._team import Team

__all__ = ["Team", "TeamFile", "load_team"]
