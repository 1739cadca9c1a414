"""Real worker processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from support import checkpoint_of, run_cli
from tfface import InputError
from tfface.training.cluster import Cluster, read_cluster


def start_workers(command):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    return [
        subprocess.Popen(
            [sys.executable, "-m", "tfface", *command],
            env={**os.environ, "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})},
            stderr=subprocess.PIPE,
            text=True,
        )
        for i in range(2)
    ]


def test_two_workers_survive_a_kill_and_reach_the_weights_of_one_process(commands, tmp_path):
    command = [*commands["embedder"], "--steps=12", "--class_share=1", "--learning_rate=1e-5"]
    shared = [*command, "--checkpoint_seconds=0", f"--out={tmp_path / 'workers'}"]
    workers = start_workers(shared)
    try:
        while not (tmp_path / "workers/checkpoint.npz").exists():
            assert [worker.poll() for worker in workers] == [None, None], [w.kill() or w.stderr.read() for w in workers]
            time.sleep(0.02)
        workers[1].kill()
        assert "lost another worker" in workers[0].communicate(timeout=200)[1]
        assert workers[0].returncode == 2
        assert checkpoint_of(tmp_path / "workers")["step"] < 12
        workers += start_workers(shared)
        messages = [worker.communicate(timeout=200)[1] for worker in workers[2:]]
        assert [worker.returncode for worker in workers[2:]] == [0, 0], messages
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    assert (tmp_path / "workers/model.json").exists()
    assert len(list((tmp_path / "workers/logs").iterdir())) == 2  # one writer, started twice

    assert run_cli(*command, "--replicas=2", f"--out={tmp_path / 'alone'}") == 0
    together, alone = checkpoint_of(tmp_path / "workers"), checkpoint_of(tmp_path / "alone")
    for name in alone:
        assert np.linalg.norm(together[name] - alone[name]) <= 1e-3 * np.linalg.norm(alone[name]) + 1e-7, name


@pytest.mark.parametrize(
    ("cluster", "task", "expected"),
    [
        ({"worker": ["a:1", "b:1"]}, ("worker", 0), Cluster(2, True)),
        ({"worker": ["a:1", "b:1"]}, ("worker", 1), Cluster(2, False)),
        ({"worker": ["a:1"], "chief": ["b:1"]}, ("worker", 0), Cluster(2, False)),
        ({"worker": ["a:1"], "chief": ["b:1"]}, ("chief", 0), Cluster(2, True)),
    ],
)
def test_one_task_is_the_writer(cluster, task, expected, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": task[0], "index": task[1]}}))
    assert read_cluster() == expected


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', '{"cluster": 1}']
)
def test_a_bad_tf_config_is_named(text, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match="TF_CONFIG must be"):
        read_cluster()
