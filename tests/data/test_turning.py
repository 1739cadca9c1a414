"""Poses from landmarks, and the pairs that are made by turning a face."""

import csv

import cv2
import numpy as np
import pytest

from tfface.core.images import read_face
from tfface.data.batches.turning import offsets_of, sources_of, turn
from tfface.layers import CNC
from tfface.runtime.alignment import TEMPLATE, move
from tfface.runtime.detector import Detector
from tfface.runtime.pose import facing, yaw_in, yaw_of


@pytest.mark.parametrize("yaw", [-40, -15, 0, 25])
def test_the_yaw_of_a_turned_solid_is_read_back_at_any_size_and_tilt(yaw):
    across = (TEMPLATE[:, 0] - 56) * np.cos(np.radians(yaw)) + np.array([0, 0, 19.5, 0, 0]) * np.sin(np.radians(yaw))
    seen = move(np.column_stack([across, TEMPLATE[:, 1]]), cv2.getRotationMatrix2D((9, 9), 33, 2.5))
    assert yaw_of(seen) == pytest.approx(yaw, abs=1)


def test_measured_yaws_follow_those_of_real_heads(real_data, cache):
    root, detector = real_data / "views/pointing04", Detector(None)
    rows = [row for row in csv.DictReader((root / "manifest.csv").read_text().splitlines()) if row["split"] == "test"]
    rows = [row for row in rows if abs(float(row["view"])) <= 30]
    # That set counts the other way round.
    errors = [yaw_in(detector, read_face(root / row["path"], 112)) + float(row["view"]) for row in rows]
    assert np.mean(np.abs(errors)) < 10


def test_a_turned_face_shows_the_wanted_yaw(real_data, cache):
    detector, errors = Detector(None), []
    for path in sorted(real_data.glob("lfw/train/A*/*0001.jpg"))[:12]:
        for wanted in (-30, 0, 30):
            face, yaw = facing(face := read_face(path, 112), yaw_in(detector, face), wanted)
            errors.append(yaw_in(detector, turn(face, sources_of(yaw, wanted))) - wanted)
    assert np.mean(np.abs(errors)) < 9


def test_no_turn_moves_nothing():
    assert np.abs(offsets_of(sources_of(0, 0), 28)).max() < 0.01


def test_offsets_lead_cnc_to_the_turned_picture():
    rows, columns = np.indices((112, 112), np.float32)
    picture, sources = np.dstack([rows, columns]), sources_of(0, 15)
    coarse = cv2.resize(picture, (28, 28), interpolation=cv2.INTER_AREA)[None]
    layer, blank = CNC(7, positions=True), np.zeros_like(coarse)
    layer(blank, coarse)
    layer.value.kernel.assign(np.eye(2)[None, None])
    gathered = layer(blank, coarse, offsets=offsets_of(sources, 28)[None]).numpy()[0, ..., 2:]
    expected = cv2.resize(turn(picture, sources), (28, 28), interpolation=cv2.INTER_AREA)
    assert np.abs(gathered - expected)[3:-3, 3:-3].mean() < 0.2 < 1 < np.abs(coarse - expected).mean()
