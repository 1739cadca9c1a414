"""The machines that TF_CONFIG names. Reading it needs no TensorFlow."""

import json
import os
from dataclasses import dataclass

from tfface.core.errors import InputError


@dataclass(frozen=True)
class Cluster:
    size: int = 1
    #: The chief, or else worker 0. Only it writes files.
    is_writer: bool = True


def read_cluster() -> Cluster:
    if not os.environ.get("TF_CONFIG"):
        return Cluster()
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], (config["task"]["type"], int(config["task"]["index"]))
        tasks = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, ())))]
        is_valid = (
            task in tasks and set(cluster) <= {"chief", "worker"} and all(type(v) is list for v in cluster.values())
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise InputError(
            'TF_CONFIG must be JSON such as {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
            '"task": {"type": "worker", "index": 0}}, where the task is a listed worker or the chief'
        )
    return Cluster(len(tasks), task == tasks[0])
