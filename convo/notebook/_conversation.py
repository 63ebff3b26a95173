"""One conversation across a notebook's cells: its team, and what goes into each turn.

Of each variable that a cell names, the model is told the type, shape, columns and first few values.
"""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convo.agents._stopping import EXIT
from convo.agents._user_proxy import UserProxyAgent
from convo.coding._attachments import attach, split_attachments, with_attachments
from convo.coding._file_notes import with_file_notes
from convo.coding.jupyter import JupyterCodeExecutor
from convo.io._html import Renderer
from convo.io._items import CodeRun
from convo.io._view import View
from convo.models._choice import choose_model
from convo.runtime._chat import members_of
from convo.runtime._drive import run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._events import QuestionAsked
from convo.runtime._secrets import redact
from convo.runtime._wording import CUT_SHORT
from convo.teams import Team, load_team
from convo.teams._file import default_team
from convo.teams._models import model_names

_VARIABLES = "\n\nThese variables are already defined where your Python code runs. Use them, and do not define them:"
_LONGEST_PREVIEW = 1500
_MOST_COLUMNS = 100


class Conversation:
    """`settings` has those of `team`, `model`, `config`, `work_dir` and `executor` that the user gave."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self.settings = settings
        self.team = _build_team(settings)
        self.view = View(self.team._sender.name, _own_words)
        self.renderer = Renderer()
        self.team._sender._stop_rules.ends_on_answer = not members_of(self.team._recipient)

    def description(self) -> str:
        models = dict.fromkeys(", then ".join(model_names(each)) for each in self.team._models)
        places = dict.fromkeys(each._describe_isolation() for each in self.team._executors())
        where = f" · Code runs in: {'; '.join(places)} · Folder: {self.team.work_dir}" if places else ""
        return f"Model: {'; '.join(models)}{where}"

    def message(self, text: str, values: Mapping[str, object], files: Sequence[Path]) -> tuple[str, list[str]]:
        """Bring the values and files to the code. Returns the message for the model, and the files' names there."""
        folder = self.team.work_dir
        kernels = [each for each in dict.fromkeys(self.team._executors()) if isinstance(each, JupyterCodeExecutor)]
        if values and not kernels:
            raise MisuseError(
                f"{', '.join(values)} cannot be copied, since this conversation's code does not run in a kernel. "
                "Save the data and pass --file, or start again with --reset --executor jupyter."
            )
        if self.view.items and isinstance(last := self.view.items[-1], CodeRun) and last.exit_code is None:
            text = CUT_SHORT + text
        names = [attach(path, folder) for path in files]
        if values:
            for kernel in kernels:
                kernel._copy_values(values)
            text += _VARIABLES + "".join(f"\n- {name}: {_described(value)}" for name, value in values.items())
        return with_attachments(text, names, folder) if names else with_file_notes(text, folder), names

    def own_answer(self, question: QuestionAsked) -> str | None:
        """A proxy asks for a reply at each of its turns, but in a notebook the reply is the next cell."""
        if question.is_approval or not isinstance(question.agent, UserProxyAgent):
            return None
        return EXIT if self.team._routing and question.agent is self.team._sender else ""

    def stop_asking(self) -> None:
        """Until the end of `turn`."""
        for agent in self.team.agents.values():
            agent._person.set_mode("NEVER")

    @contextmanager
    def turn(self) -> Iterator[None]:
        people = [agent._person for agent in self.team.agents.values()]
        modes = [(person.mode, person.mode_is_default) for person in people]
        try:
            yield
        finally:
            for person, (mode, is_default) in zip(people, modes, strict=True):
                person.set_mode(mode, is_default=is_default)


def _build_team(settings: Mapping[str, str]) -> Team:
    described = load_team(settings["team"]) if "team" in settings else default_team()
    is_chosen = "model" in settings or "config" in settings
    model = choose_model(settings.get("config"), settings.get("model")) if is_chosen else None
    options = {"executor": settings.get("executor"), "prefers_kernel": True}
    builder = described._builder(settings.get("work_dir"), model, False, **options)
    builder._work_dir = builder._work_dir.absolute()  # a notebook may change its folder
    return run_sync(builder.build())


def _own_words(message: str) -> str:
    return split_attachments(message)[0].partition(_VARIABLES)[0].removeprefix(CUT_SHORT)


def _described(value: Any) -> str:
    kind = type(value)
    facts = [f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")]
    if isinstance(shape := getattr(value, "shape", None), tuple):
        facts.append(f"shape {shape}")
    if hasattr(value, "columns") and hasattr(value, "dtypes"):
        columns = list(zip(value.columns, value.dtypes, strict=False))[:_MOST_COLUMNS]
        facts.append("columns " + ", ".join(f"{name!r} ({dtype})" for name, dtype in columns))
    preview = reprlib.repr(value) if shape is None else repr(value.head() if hasattr(value, "head") else value)
    return f"{'; '.join(facts)}\n{redact(preview)[:_LONGEST_PREVIEW]}"
