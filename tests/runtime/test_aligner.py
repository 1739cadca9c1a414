import io
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support import faces, run_python
from tfface import Aligner, InputError
from tfface.core.folders import list_images
from tfface.core.images import Encoded, read_photo
from tfface.core.video import read_frames
from tfface.runtime import detector_file
from tfface.runtime.aligner import NoFaceError, _Budget
from tfface.runtime.alignment import TEMPLATE, align_face, cut, move, similarity

DRAWN = faces(1)[0]


def umeyama(source, target):
    """Umeyama's 1991 solution, which scikit-image and so InsightFace use."""
    x, y = source - source.mean(0), target - target.mean(0)
    u, singular, v = np.linalg.svd(y.T @ x)
    signs = np.array([1, np.sign(np.linalg.det(u @ v))])
    linear = u @ np.diag(signs) @ v * (singular @ signs) / np.sum(x**2)
    return np.column_stack([linear, target.mean(0) - linear @ source.mean(0)])


@given(st.integers(0, 10**6))
def test_the_transform_is_the_least_squares_similarity(seed):
    points = np.random.default_rng(seed).uniform(0, 4000, (5, 2))
    np.testing.assert_allclose(similarity(points), umeyama(points, TEMPLATE), atol=1e-8)


def test_a_turned_face_comes_back_upright_with_a_black_border():
    photo = np.rot90(DRAWN[:, 10:])
    crop = align_face(photo, np.column_stack([TEMPLATE[:, 1], 111 - TEMPLATE[:, 0]]))
    np.testing.assert_array_equal(crop[:, 10:], DRAWN[:, 10:])
    assert not crop[:, :10].any()


@pytest.mark.parametrize("points", [np.ones((5, 2)), TEMPLATE * np.nan, TEMPLATE[:4]], ids=range(3))
def test_landmarks_that_define_no_transform_are_refused(points):
    with pytest.raises(InputError, match="five finite"):
        align_face(DRAWN, points)


def test_a_large_face_is_averaged_down_in_place():
    smooth = cv2.GaussianBlur(DRAWN // 2 + 64, (0, 0), 1).astype(int)
    grain = np.random.default_rng(0).integers(-60, 61, (1120, 1120, 1))
    photo = np.pad(smooth.repeat(10, 0).repeat(10, 1) + grain, ((70, 9), (30, 9), (0, 0)), "edge").astype(np.uint8)
    landmarks = TEMPLATE * 10 + 4.5 + (30, 70)
    assert np.abs(cut(photo, landmarks, TEMPLATE, 112) - smooth).mean() < 3.5
    assert np.abs(align_face(photo, landmarks) - smooth).mean() > 12
    assert not cut(photo, landmarks + 5000, TEMPLATE, 112).any()


def test_threads_wait_for_the_pixel_budget():
    budget, entered = _Budget(10), threading.Event()

    def take():
        with budget.hold(6):
            entered.set()

    with ThreadPoolExecutor() as pool:
        with budget.hold(6), budget.hold(4):
            pool.submit(take)
            assert not entered.wait(0.05)
        assert entered.wait(30)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot be read"), (b"", "is empty"), (b"version https://git-lfs", "damaged"), (2**30, "too large")],
)
def test_an_unusable_detector_is_named_with_the_cause(tmp_path, content, cause):
    if content is not None:
        with (tmp_path / "yunet.onnx").open("wb") as file:
            (file.truncate if isinstance(content, int) else file.write)(content)
    with pytest.raises(InputError, match=rf"yunet\.onnx: .*{cause}"):
        Aligner(tmp_path / "yunet.onnx")


@pytest.fixture(scope="module")
def detector(real_data):
    return real_data / "models" / detector_file.NAME


def test_the_published_detector_is_taken_from_the_cache(detector, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "tfface").mkdir()
    (tmp_path / "tfface" / detector.name).symlink_to(detector)
    assert detector_file.published_detector() == detector.read_bytes()
    assert detector_file.YUNET.size == detector.stat().st_size


@pytest.fixture(scope="module")
def aligner(detector):
    return Aligner(detector, threads=2)


@pytest.fixture(scope="module")
def names(real_data):
    return list_images(real_data / "photos/people")


@pytest.fixture(scope="module")
def photo(real_data, names):
    return read_photo(real_data / "photos/people" / names[0])


def likeness(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def stored(pixels, orientation=1, kind="JPEG"):
    exif, content = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    turns = {1: 0, 3: 2, 6: 1, 8: 3}[orientation]
    Image.fromarray(np.rot90(pixels, turns)).save(content, kind, exif=exif, quality=95)
    return Encoded("photo", content.getvalue())


@pytest.mark.parametrize("sideways", [False, True])
def test_the_subject_of_every_photo_is_found(aligner, real_data, names, sideways):
    photos = [real_data / "photos/people" / name for name in names]
    crops = aligner.align((stored(read_photo(path), 6) for path in photos) if sideways else photos)
    known = [read_photo(real_data / "lfw/test" / name) for name in names]
    scores = np.corrcoef(crops.reshape(155, -1), np.reshape(known, (155, -1)))[:155, 155:].diagonal()
    # Crops of different photos correlate by about 0.3. The low scores here are of faces that we turn further upright.
    assert scores.min() > 0.5
    assert scores.mean() > 0.95


def test_nine_in_ten_faces_of_the_scenes_are_found(aligner, real_data):
    hits = []
    for part in (real_data / "photos/scenes_label.txt").read_text().split("# ")[1:]:
        name, *rows = part.splitlines()
        boxes = [face.box for face in aligner.faces(real_data / "photos/scenes" / name)]
        for wanted in (box for box in np.loadtxt(rows, ndmin=2) if box[2] >= 32):
            shared = [
                np.maximum(np.minimum(box[:2] + box[2:], wanted[:2] + wanted[2:]) - np.maximum(box[:2], wanted[:2]), 0)
                for box in boxes
            ]
            areas = zip(map(np.prod, shared), (box[2:].prod() + wanted[2:].prod() for box in boxes), strict=True)
            hits.append(any(both >= 0.5 * (total - both) for both, total in areas))
    assert np.mean(hits) >= 0.9


@pytest.mark.parametrize(
    ("zoom", "canvas", "orientation", "kind", "which"),
    [
        (12, (6000, 8000), 6, "JPEG", "main"),
        (1, (3001, 4003), 8, "JPEG", "main"),
        (2, (1500, 2000), 3, "JPEG", "all"),
        (6, (1500, 1500), 1, "BMP", "all"),
    ],
)
def test_a_face_of_any_size_in_a_large_photo(aligner, photo, zoom, canvas, orientation, kind, which):
    side, small = 250 * zoom, aligner.faces(photo)[0]
    large = np.zeros((*canvas, 3), np.uint8)
    large[-side:, :side] = cv2.resize(photo, (side, side))
    face = aligner.faces(stored(large, orientation, kind), which)[0]
    assert np.abs((face.landmarks - (0, canvas[0] - side)) / zoom - small.landmarks).mean() < 3.5
    # The crop has the detail of the whole photo, not that of the copy that was searched.
    assert np.abs(face.pixels - cut(large, face.landmarks, TEMPLATE, 112).astype(int)).mean() < 1.5


@pytest.mark.parametrize("side", [48, 112, 1000])
def test_a_tight_crop_stays_much_as_it_is(aligner, photo, side):
    crop = aligner.align(photo)[0]
    (face,) = aligner.faces(cv2.resize(crop, (side, side)))
    assert np.abs(face.landmarks * 112 / side - TEMPLATE).max() < 7


@pytest.mark.parametrize("degrees", [-30, 30])
def test_a_tilted_face_is_turned_all_the_way(aligner, photo, degrees):
    turn = cv2.getRotationMatrix2D((125, 125), degrees, 1)
    face = aligner.faces(cv2.warpAffine(photo, turn, (250, 250)), "main")[0]
    assert np.abs(face.landmarks - move(aligner.faces(photo)[0].landmarks, turn)).mean() < 2.5


@pytest.fixture(scope="module")
def subjects(real_data):
    return [read_photo(min(person.iterdir())) for person in sorted((real_data / "photos/people").iterdir())]


def turn_points(points, turns, shape):
    """Where `np.rot90` takes them."""
    for step in range(turns):
        points = np.column_stack([points[:, 1], shape[1 - step % 2] - 1 - points[:, 0]])
    return points


def is_found(face, among, turns, shape):
    """By its landmarks, and by the middle of its box."""
    wanted = turn_points(np.vstack([face.landmarks, face.box[:2] + face.box[2:] / 2]), turns, shape)
    places = (np.vstack([other.landmarks, other.box[:2] + other.box[2:] / 2]) for other in among)
    return any(np.abs(place - wanted).max() < face.box[2] / 5 for place in places)


@pytest.mark.parametrize(("turns", "which"), [(1, "main"), (2, "main"), (3, "all"), (2, "all")])
def test_a_turned_photo_gives_the_upright_crop(aligner, subjects, turns, which):
    right = 0
    for photo in (subject[:, 20:] for subject in subjects):
        upright, turned = aligner.faces(photo, "main")[0], aligner.faces(np.rot90(photo, turns), which)[:1]
        right += is_found(upright, turned, turns, photo.shape) and likeness(upright.pixels, turned[0].pixels) > 0.9
    assert right >= 38


@pytest.mark.parametrize("degrees", [60, 135, 200, 250])
def test_a_face_at_any_angle_is_set_upright(aligner, subjects, degrees):
    turn, right = cv2.getRotationMatrix2D((125, 125), degrees, 1), 0
    for photo in subjects[:10]:
        wanted = move(aligner.faces(photo, "main")[0].landmarks, turn)
        found = aligner.faces(cv2.warpAffine(photo, turn, (250, 250)), "main")
        # Landmarks of a face that is taken the wrong way up are over 20 px off.
        right += any(np.abs(face.landmarks - wanted).mean() < 8 for face in found)
    assert right >= 9


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_camera_frame_in_a_large_file(aligner, real_data, turns):
    for clip in (min(person.iterdir()) for person in sorted((real_data / "videos/people").iterdir())):
        frame = cv2.resize(cv2.VideoCapture(str(clip)).read()[1][..., ::-1], (2560, 1920))
        upright = aligner.faces(stored(frame), "main")[0]
        assert is_found(upright, aligner.faces(stored(np.rot90(frame, turns)), "main"), turns, frame.shape)


def test_one_photo_may_hold_upright_and_turned_faces(aligner, photo):
    crop = aligner.align(photo)[0]
    for turns in (1, 2):
        found = aligner.faces(np.hstack([photo, np.rot90(photo, turns)]))
        assert sum(likeness(face.pixels, crop) > 0.9 for face in found) == 2


def test_a_tight_photo_gets_no_black_border(aligner, subjects):
    tight = [cv2.resize(photo[72:190, 80:170], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC) for photo in subjects]
    crops, whole = aligner.align(tight), aligner.align(subjects)
    assert np.mean(~crops.any(-1)) < np.mean(~whole.any(-1)) + 0.01
    assert np.mean(list(map(likeness, crops, whole))) > 0.7


def test_the_main_face_is_the_central_one_even_if_another_is_a_little_larger(aligner, photo):
    row = np.hstack([cv2.resize(photo[25:225, 25:225], (250, 250)), photo, np.zeros_like(photo)])
    first, second = aligner.faces(row)[:2]
    assert second.box[2] > first.box[2]
    assert 250 < first.box[0] < 500
    assert 250 < aligner.faces(row, "main")[0].box[0] < 500


def test_a_stream_keeps_its_order_and_puts_errors_in_place(aligner, photo, tmp_path):
    blanks = [np.zeros(shape, np.uint8) for shape in [(1, 1, 3), (300, 400, 3), (2, 50_000, 3), (40_000, 40, 3)]]
    results = list(aligner.stream([photo, tmp_path / "gone.jpg", photo / 255, *blanks, photo[:, ::-1]]))
    assert [type(result) for result in results] == [np.ndarray, InputError, InputError, *[NoFaceError] * 4, np.ndarray]
    assert likeness(results[0], results[-1][:, ::-1]) > 0.9
    assert aligner.align([]).shape == (0, 112, 112, 3)
    with pytest.raises(NoFaceError):
        aligner.align(blanks[1])


_CAPPED = """
import resource, sys
from tfface.cli.main import main
import tfface.workflows.align
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
import cv2
cv2.setNumThreads(1)
sys.exit(main(["align", "--threads=1", *sys.argv[1:]]))
"""


def test_bad_files_are_named_and_48_megapixels_fit_under_a_memory_cap(detector, photo, tmp_path):
    jpeg, png = stored(photo).data, stored(photo, kind="PNG").data
    frame = jpeg.index(b"\xff\xc0") + 5

    def claiming(side):
        return jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :]

    bad = {
        "empty.jpg": (b"", "is empty"),
        "cut.jpg": (jpeg[: len(jpeg) // 2], "truncated"),
        "cut.png": (png[: len(png) // 2], "truncated"),
        "large.jpg": (claiming(9000), "80,000,000 pixels"),
        "huge.jpg": (claiming(65_000), "exceeds limit"),
        "hollow.ppm": (b"P6 8000 6000 255\n", "cannot be read"),
    }
    (tmp_path / "in").mkdir()
    for name, (content, _) in bad.items():
        (tmp_path / "in" / name).write_bytes(content)
    cv2.imwrite(str(tmp_path / "in/phone.jpg"), cv2.resize(photo[31:219, :, ::-1], (8000, 6000)))

    result = run_python(_CAPPED, f"--images={tmp_path / 'in'}", f"--out={tmp_path / 'out'}", f"--detector={detector}")
    assert result.returncode == 0, result.stderr
    assert list_images(tmp_path / "out") == ["phone.jpg"]
    for name, (_, cause) in bad.items():
        assert any(f"{name}: " in line and cause in line for line in result.stderr.splitlines()), result.stderr


def test_the_backs_of_heads_are_mostly_left_out(aligner, real_data):
    if not (video := real_data / "videos/turned_away.mp4").exists():
        pytest.skip("needs videos/ in TFFACE_TEST_DATA")
    frames = [frame.pixels for frame in read_frames(video, 0.5)]
    plain = Aligner(real_data / "models/face_detection_yunet_2023mar.onnx", min_score=0.4)
    kept, detected = (sum(len(finder.faces(frame)) for frame in frames) for finder in (aligner, plain))
    assert kept < detected / 3
