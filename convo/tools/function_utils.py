"""`convo.function_utils`, under AG2's import path."""

from convo.function_utils import *  # noqa: F403
from convo.function_utils import __all__ as __all__
