import socket
import subprocess
import sys
from pathlib import Path

import pytest

#: The fits of models, which compile for longest, take automatic axes in the test of two processes.
JOBS = {
    "automatic": "scores,viterbi,experiments",
    "explicit": "mixture,posterior,hmm,inputs,viterbi,kmeans,experiments",
}


def run_together(*commands):
    program = [sys.executable, "-m", "tests.devices.sharded"]
    options = {"cwd": Path(__file__).parents[2], "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*program, *command], **options) for command in commands]
    try:
        errors = [process.communicate(timeout=900)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(errors)


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("axes", JOBS)
def test_four_devices_agree_with_one_and_exchange_only_statistics(axes):
    run_together([axes, JOBS[axes]])


@pytest.mark.slow
def test_two_processes_over_loopback():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    run_together(*(["automatic", "mixture,hmm", port, rank] for rank in "01"))
