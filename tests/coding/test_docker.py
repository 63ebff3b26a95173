"""What is particular to Docker, against the real engine. The shared suites cover the rest."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import convo
from cast import assistant, fenced, proxy
from containers import IMAGE, image_problem
from convo.coding import CodeBlock, DockerCommandLineCodeExecutor, JupyterCodeExecutor, _docker
from convo.coding._docker import connect
from convo.coding.jupyter import DockerJupyterServer
from needs import needs
from registry import serving_image


@pytest.fixture
def name():
    needs("Docker", image_problem())
    return f"convo-test-{secrets.token_hex(4)}"


@pytest.fixture
def executor(name):
    with DockerCommandLineCodeExecutor(IMAGE, name, work_dir="work", max_processes=64) as made:
        yield made


def run(executor, code, language="sh"):
    return executor.execute_code_blocks([CodeBlock(code, language)])


def containers(name):
    return connect().containers(all=True, filters={"name": name})


def test_one_locked_down_container_starts_on_first_use_and_is_reused(executor, name):
    assert containers(name) == []
    assert [run(executor, "echo >>/tmp/count; wc -l </tmp/count").output for _ in range(2)] == ["1\n", "2\n"]
    details = connect().inspect_container(name)
    limits = details["HostConfig"]
    assert (limits["CapDrop"], limits["Memory"], limits["PidsLimit"]) == (["ALL"], 2**31, 64) and limits["NanoCpus"]
    assert [mount["Source"] for mount in details["Mounts"]] == [str(Path("work").resolve())]
    executor.stop()
    assert containers(name) == []


@pytest.mark.parametrize("network", [True, False])
def test_without_a_network_there_is_no_route(name, network):
    with DockerCommandLineCodeExecutor(IMAGE, name, network=network) as executor:
        assert ("eth0" in run(executor, "cat /proc/net/route").output) is network


def test_files_belong_to_the_calling_user(executor, monkeypatch):
    user = os.getuid() or 4321  # root would prove nothing
    if os.getuid() == 0:
        os.chown("work", user, -1)
        monkeypatch.setattr(os, "getuid", lambda: user)
    assert run(executor, "touch made").exit_code == 0 and Path("work/made").stat().st_uid == user


def test_a_timeout_keeps_the_container(name):
    with DockerCommandLineCodeExecutor(IMAGE, name, timeout=2) as executor:
        assert run(executor, "touch /tmp/kept; trap '' TERM; sleep 60").exit_code == 124
        assert run(executor, "ls /tmp/kept").exit_code == 0


def test_code_that_uses_up_the_processes_is_still_stopped(name):
    code = "import os, time\ntry:\n    while os.fork(): pass\nfinally:\n    time.sleep(60)"
    with DockerCommandLineCodeExecutor(IMAGE, name, timeout=3, max_processes=24) as executor:
        assert run(executor, code, "python").exit_code == 124
        assert run(executor, "echo fine").output == "fine\n"


def test_after_the_container_dies_the_next_block_gets_a_new_one(executor, name):
    run(executor, "touch /tmp/old")
    connect().kill(containers(name)[0]["Id"])
    assert run(executor, "ls /tmp/old || echo new").output.endswith("new\n")


def test_no_container_outlives_a_killed_program(name):
    program = f"""
from convo.coding import *
executor = DockerCommandLineCodeExecutor({IMAGE!r}, {name!r})
executor.execute_code_blocks([CodeBlock("kill -STOP -1; touch running; sleep 600", "sh")])
"""
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        while child.poll() is None and not Path("running").exists():
            time.sleep(0.05)
        assert len(containers(name)) == 1
        child.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while containers(name) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert containers(name) == []


def test_bind_dir_is_what_the_daemon_mounts(name):
    Path("as_the_host_sees_it").mkdir()
    Path("as_we_see_it").symlink_to("as_the_host_sees_it")
    with DockerCommandLineCodeExecutor(
        IMAGE, name, work_dir="as_the_host_sees_it", bind_dir="as_we_see_it"
    ) as executor:
        assert run(executor, "echo hi").output == "hi\n"
        assert connect().inspect_container(name)["HostConfig"]["Mounts"][0]["Source"].endswith("as_we_see_it")


@pytest.mark.parametrize("config", [{"use_docker": IMAGE}, {"use_docker": True, "docker_image": IMAGE}])
def test_a_chat_runs_its_code_in_the_container(drive, name, config):
    user = proxy(code_execution_config=config)
    result = drive(user).initiate_chat(assistant([fenced("import os; print(os.getcwd())"), "TERMINATE"]), message="Go.")
    user.code_executor.stop()
    assert result.chat_history[2]["content"].endswith("/workspace\n")


def test_a_missing_daemon_is_an_error_that_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    user = proxy(code_execution_config={"use_docker": True})
    with pytest.raises(convo.ExecutorError, match=r"Docker is not answering.*docker ps"):
        user.initiate_chat(assistant([fenced("open('ran', 'w')")]), message="Go.")
    assert not Path("coding/ran").exists()


def test_a_missing_image_is_an_error_that_says_what_to_do(name):
    with socket.socket() as closed, pytest.raises(convo.ExecutorError, match=r"pulled .*/absent.*CONVO_DOCKER_IMAGE"):
        closed.bind(("127.0.0.1", 0))
        run(DockerCommandLineCodeExecutor(f"127.0.0.1:{closed.getsockname()[1]}/absent"), "true")


def test_a_pull_shows_progress_from_a_registry(name, capsys):
    with serving_image() as image:
        try:
            assert _docker.first_image(connect(), [image])["RepoTags"] == [image]
        finally:
            connect().remove_image(image)
    assert f"Pulling {image}" in capsys.readouterr().err


def test_a_kernel_in_a_container_keeps_state_through_a_timeout(name):
    with DockerJupyterServer(custom_image_name=IMAGE, container_name=name, network=False) as server:
        executor = JupyterCodeExecutor(server, timeout=3)
        assert executor.isolated and run(executor, "import os, subprocess, time; x = 6", "python").exit_code == 0
        assert (
            run(executor, "child = subprocess.Popen(['setsid', 'sleep', '60']); time.sleep(60)", "python").exit_code
            == 124
        )
        assert run(executor, "print(x * 7, os.getcwd(), child.wait())", "python").output == "42 /workspace -9\n"
        assert run(executor, "os._exit(1)", "python").exit_code != 0
        assert "NameError" in run(executor, "x", "python").output
    assert containers(name) == []


def test_a_kernel_is_reached_through_ports_where_sockets_cannot_be_shared(name, monkeypatch):
    monkeypatch.setattr("convo.coding.jupyter._launchers.can_share_sockets", lambda: False)
    with DockerJupyterServer(custom_image_name=IMAGE, container_name=name) as server:
        executor = JupyterCodeExecutor(server)
        assert run(executor, "print(6 * 7)", "python").output == "42\n"
        assert {port["IP"] for port in containers(name)[0]["Ports"]} == {"127.0.0.1"}
    offline = DockerJupyterServer(custom_image_name=IMAGE, container_name=name, network=False)
    with offline, pytest.raises(convo.ExecutorError, match="Allow the network"):
        run(JupyterCodeExecutor(offline), "1", "python")


def test_a_daemon_with_selinux_and_no_cpu_controller_runs_code(executor, name, monkeypatch):
    unusual = connect().info() | {"SecurityOptions": ["name=selinux"], "CpuCfsQuota": False}
    monkeypatch.setattr(type(connect()), "info", lambda _: unusual)
    with pytest.warns(UserWarning, match="cannot limit CPU"):
        assert run(executor, "echo hi").output == "hi\n"
    limits = connect().inspect_container(name)["HostConfig"]
    assert "label=disable" in limits["SecurityOpt"] and not limits["NanoCpus"]
