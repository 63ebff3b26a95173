"""`convo run` settles where code runs before it calls a model, and `convo doctor` says the same."""

import json
import re
import socket
from pathlib import Path

import pytest

from blocks import back_end_problem
from cast import command, fenced
from containers import IMAGE, image_problem
from needs import needs

pytestmark = pytest.mark.slow


@pytest.fixture
def no_sandbox(tmp_path):
    return {"PATH": str(tmp_path), "CONVO_SANDBOX": "bubblewrap", "AUTOGEN_USE_DOCKER": ""}


@pytest.fixture
def image_that_cannot_be_pulled():
    needs("Docker", image_problem())
    with socket.socket() as registry:  # which never listens
        registry.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{registry.getsockname()[1]}/absent"


def where_code_runs(configure, **variables):
    """What the run printed, and what the doctor did."""
    configure(lambda body: "TERMINATE" if "exitcode" in str(body["messages"][-1]) else fenced("print(6 * 7)"))
    run, doctor = command("run", "--yes", "Go.", **variables), command("doctor", **variables).stdout
    assert run.returncode == 0 and "\n42\n" in run.stdout, run.stderr
    assert doctor.endswith(f"runs in: {re.search(r'Code runs in: ([a-z]+)', run.stderr)[1]}\n")
    return run.stderr, doctor


def test_with_nothing_installed_code_runs_under_landlock(configure, tmp_path):
    needs("Landlock", back_end_problem("landlock"))
    no_docker = f"unix://{tmp_path}/none"
    said, doctor = where_code_runs(configure, PATH=str(tmp_path), AUTOGEN_USE_DOCKER="", DOCKER_HOST=no_docker)
    assert "Code runs in: sandbox, isolated by Landlock" in said and "ok  sandbox: isolated by Landlock" in doctor


def test_a_journal_that_will_lie_in_the_work_folder_counts_from_the_start(serve, tmp_path):
    needs("Landlock", back_end_problem("landlock"))
    config = json.dumps([serve([fenced("print(6 * 7)"), "TERMINATE"]).config()])
    variables = {"CONVO_SANDBOX": "landlock", "AUTOGEN_USE_DOCKER": "", "DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = command("run", "--yes", "--work-dir", ".", "Go.", OAI_CONFIG_LIST=config, **variables)
    assert done.returncode == 0 and re.search(r"cannot hide \S+\.convo.*\nCode runs in: local", done.stderr)


def test_docker_is_next_if_it_runs_code(configure, no_sandbox):
    needs("Docker", image_problem())
    said, doctor = where_code_runs(configure, CONVO_DOCKER_IMAGE=IMAGE, **no_sandbox)
    assert f"Code runs in: docker, isolated in {IMAGE}" in said and "ok  docker" in doctor


def test_docker_with_no_image_is_passed_over(configure, no_sandbox, image_that_cannot_be_pulled):
    said, doctor = where_code_runs(configure, CONVO_DOCKER_IMAGE=image_that_cannot_be_pulled, **no_sandbox)
    assert "Code runs in: local, with no isolation" in said and re.search("no  docker.*could not be pulled", doctor)


def test_doctor_does_not_pass_docker_with_no_image_beside_a_sandbox(configure, image_that_cannot_be_pulled):
    configure(["OK"])
    assert "no  docker" in command("doctor", CONVO_DOCKER_IMAGE=image_that_cannot_be_pulled).stdout


def test_no_model_is_called_for_docker_that_cannot_run_its_code(configure, image_that_cannot_be_pulled):
    server = configure([])
    done = command("run", "--yes", "--executor", "docker", "Go.", CONVO_DOCKER_IMAGE=image_that_cannot_be_pulled)
    assert done.returncode == 1 and "could not be pulled" in done.stderr
    assert not server.requests and not Path(".convo/runs").exists()
