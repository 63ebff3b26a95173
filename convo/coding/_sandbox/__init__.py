"""The sandbox, with its two back ends: bubblewrap, and Landlock for where that is missing or cannot start.

`_warden`, `_restrictions`, `_calls` and `_usage` run in a process with only the standard library, which is why
this file imports nothing until it is asked.
"""

from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports

if TYPE_CHECKING:
    from convo.coding._sandbox._executor import (
        Sandbox,
        SandboxCodeExecutor,
        back_end,
        folder_problem,
        sandbox_problem,
    )

__all__ = ["Sandbox", "SandboxCodeExecutor", "back_end", "folder_problem", "sandbox_problem"]

__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "convo.coding._sandbox._executor"))
