"""Chooses the devices."""

import logging

import tensorflow as tf

from tfface.errors import InputError

log = logging.getLogger(__name__)


def make_strategy(replicas: int) -> tf.distribute.MirroredStrategy:
    """All GPUs, or the first `replicas` of them. Without one, the CPU, split in `replicas` for rehearsals."""
    gpus = tf.config.list_physical_devices("GPU")
    kind, count = ("GPU", replicas or len(gpus)) if gpus else ("CPU", replicas or 1)
    cpu = tf.config.list_physical_devices("CPU")[0]
    if kind == "CPU" and count > 1 and not tf.config.get_logical_device_configuration(cpu):
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if count > len(devices):
        raise InputError(f"replicas is {count}, but there are only {len(devices)} {kind}s")
    log.info("Training on %d %s replica(s)", count, kind)
    # The default reduction, NCCL, is for GPUs only.
    reduction = None if gpus else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(devices[:count], reduction)
