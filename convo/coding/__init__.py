"""Find the code in a model's reply, and run it."""

from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports

if TYPE_CHECKING:
    from convo.coding._sandbox import SandboxCodeExecutor
    from convo.coding.base import CodeBlock, CodeExecutor, CodeExtractor, CodeResult, CommandLineCodeResult
    from convo.coding.docker_commandline_code_executor import DockerCommandLineCodeExecutor
    from convo.coding.factory import CodeExecutorFactory
    from convo.coding.jupyter import JupyterCodeExecutor
    from convo.coding.local_commandline_code_executor import LocalCommandLineCodeExecutor
    from convo.coding.markdown_code_extractor import MarkdownCodeExtractor

__all__ = [
    "CodeBlock",
    "CodeExecutor",
    "CodeExecutorFactory",
    "CodeExtractor",
    "CodeResult",
    "CommandLineCodeResult",
    "DockerCommandLineCodeExecutor",
    "JupyterCodeExecutor",
    "LocalCommandLineCodeExecutor",
    "MarkdownCodeExtractor",
    "SandboxCodeExecutor",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "CodeBlock": "convo.coding.base",
        "CodeExecutor": "convo.coding.base",
        "CodeExecutorFactory": "convo.coding.factory",
        "CodeExtractor": "convo.coding.base",
        "CodeResult": "convo.coding.base",
        "CommandLineCodeResult": "convo.coding.base",
        "DockerCommandLineCodeExecutor": "convo.coding.docker_commandline_code_executor",
        "JupyterCodeExecutor": "convo.coding.jupyter",
        "LocalCommandLineCodeExecutor": "convo.coding.local_commandline_code_executor",
        "MarkdownCodeExtractor": "convo.coding.markdown_code_extractor",
        "SandboxCodeExecutor": "convo.coding._sandbox",
    },
)
