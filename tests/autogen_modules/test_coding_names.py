from convo import ConversableAgent
from convo.coding import CodeBlock, LocalCommandLineCodeExecutor, _config, jupyter
from convo.coding.base import CodeExecutionConfig, CodeResult, IPythonCodeResult
from convo.coding.local_commandline_code_executor import CommandlineCodeResult, LocalCommandlineCodeExecutor


def test_the_old_spellings_run_code():
    executor = LocalCommandlineCodeExecutor(work_dir="work")
    result = executor.execute_code_blocks([CodeBlock("print(6 * 7)", "python")])
    assert isinstance(executor, LocalCommandLineCodeExecutor)
    assert isinstance(result, CommandlineCodeResult) and result.output == "42\n"


def test_the_result_of_a_kernel_is_one_class_under_both_paths():
    result = IPythonCodeResult(exit_code=0, output="")
    assert isinstance(result, CodeResult) and result.output_files == []
    assert jupyter.IPythonCodeResult is IPythonCodeResult


def test_a_typed_config_configures_an_agent():
    config = CodeExecutionConfig(use_docker=False, timeout=7)
    assert ConversableAgent("runner", llm_config=False, code_execution_config=config).code_executor.timeout == 7


def test_the_typed_config_has_the_keys_that_are_read():
    assert CodeExecutionConfig.__optional_keys__ == {*_config._KNOWN_KEYS, *_config._CLASS_NAMES}
