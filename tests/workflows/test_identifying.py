"""Enrolling, identifying and calibrating, with SFace on real faces."""

import csv
import itertools
import json
import shutil
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

import tfface
from support import faces, plan_embedder, run_cli, unit, wait_for_threads, worst_cosine, write_video
from tfface import InputError
from tfface.core.folders import list_images, list_labeled, origin_of
from tfface.core.images import read_face, read_photo, write_image
from tfface.core.video import read_frames
from tfface.runtime.footage import scan, timed
from tfface.runtime.quality import FLOOR, verdict
from tfface.runtime.scanner import Scanner

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(scope="module")
def people(real_data):
    return {folder.name: sorted(folder.iterdir()) for folder in sorted((real_data / "photos/people").iterdir())}


def file_under(folder, name, *photos):
    (folder / name).mkdir(parents=True, exist_ok=True)
    return [shutil.copy(photo, folder / name) for photo in photos]


@pytest.fixture(scope="module")
def gallery(cache, people, tmp_path_factory):
    """One photo of each of the first 20 people."""
    root = tmp_path_factory.mktemp("gallery")
    for name in list(people)[:20]:
        file_under(root / "known", name, people[name][0])
    assert tfface.enroll(images=root / "known", gallery=root / "a.gallery").added == 20
    return root / "a.gallery"


@pytest.fixture(scope="module")
def sface(cache):
    return tfface.Embedder(int8=True)


def clip_of(*shots):
    """A second of each shot, whose photos stand side by side and drift."""
    pictures = [np.hstack([read_photo(photo) for photo in shot]) for shot in shots]
    return [np.roll(picture, step, 1) for picture in pictures for step in range(10)]


def test_the_enrolled_are_named_and_strangers_are_not(people, gallery):
    known, photos = list(people)[:20], [photo for files in people.values() for photo in files[1:]]
    found = tfface.identify(photos, gallery=gallery).appearances
    owner = {str(photo): photo.parent.name for photo in photos}
    named = [(face.source, face.person) for face in found if face.status == "match"]
    right = {source for source, person in named if person == owner[source]}
    assert len(right) >= 0.95 * sum(person in known for person in owner.values())
    assert len(named) - len(right) <= 1


def test_each_real_clip_gives_one_right_row(real_data, tmp_path):
    if not (clips := sorted(real_data.glob("videos/people/*/*"))):
        pytest.skip("needs videos/ in TFFACE_TEST_DATA")
    firsts = [next(group) for _, group in itertools.groupby(clips, lambda clip: clip.parent)]
    for clip in firsts[:3]:
        write_image(tmp_path / "known" / clip.parent.name / "a.jpg", next(read_frames(clip)).pixels)
    tfface.enroll(images=tmp_path / "known", gallery=tmp_path / "g")
    found = tfface.identify(clips, gallery=tmp_path / "g").appearances
    expected = [(str(clip), clip.parent.name if clip.parent.name <= "p3" else None) for clip in clips]
    assert [(face.source, face.person) for face in found] == expected
    backs = tfface.identify(real_data / "videos/turned_away.mp4", gallery=tmp_path / "g", rate=1)
    assert not any(face.person for face in backs.appearances)


def test_strangers_before_one_camera_never_share_a_track(sface, real_data):
    if not (clips := sorted(real_data.glob("videos/people/*/*"))):
        pytest.skip("needs videos/ in TFFACE_TEST_DATA")
    scanner, scene = Scanner(sface, keep=True), np.zeros((16, 16, 3), np.int16)
    seen = {Path(one.source): one.tracks[0].sightings for one in scanner.scan(clips, rate=2)}
    for first, second in itertools.permutations(clips, 2):
        tracker = scanner.new_tracker()
        for place, sighting in enumerate(seen[first] + seen[second]):
            tracker.update(place / 5, timed([sighting], place / 5), scene)
        assert first.parent == second.parent or tracker.finish()[0].count == len(seen[first])


def test_a_cut_ends_an_appearance_in_a_file_and_live(people, gallery, tmp_path):
    (first, second, *_, stranger), before = people, set(threading.enumerate())
    frames = clip_of([people[first][1]], [people[stranger][1]], [people[second][1]])
    phone = write_video(tmp_path / "a.mov", [np.rot90(frame) for frame in frames], rotation=-90)
    identifier = tfface.Identifier(gallery)
    expected = [(first, 0, 0.8), (None, 1, 1.8), (second, 2, 2.8)]
    assert [(face.person, face.start, face.end) for face in identifier.identify(phone) if face.box[2] > 70] == expected

    camera, ended = identifier.camera(), []
    for step in range(0, 30, 2):
        assert camera.feed(frames[step], step / 10)[0].person == expected[step // 10][0]
        ended += camera.ended
    assert [(face.person, face.start, face.end) for face in ended + camera.finish() if face.box[2] > 70] == expected

    next(identifier.stream([phone] * 40))
    assert not wait_for_threads(before)


def test_a_still_picture_is_searched_once_a_second_and_keeps_its_faces(people, sface, tmp_path):
    (one, two, *_), looked = people.values(), []
    scanner, frames = Scanner(sface), [read_photo(one[0])] * 25 + [read_photo(two[0])] * 5

    def prepare(frame, is_frame):
        looked.append(frame)
        return scanner.prepare(frame, is_frame)

    (result,) = scan([write_video(tmp_path / "a.mp4", frames)], prepare, scanner.new_tracker, 2, 10)
    assert [(track.first.time, track.last.time) for track in result.tracks if track.first.box[2] > 70] == [
        (0, 2.4),
        (2.5, 2.9),
    ]
    assert len(looked) == 4


def test_the_table_the_csv_and_the_pictures(people, tmp_path, capsys):
    (one, two, *_, stranger), gallery, out = people.values(), tmp_path / "g", tmp_path / "out.csv"
    file_under(tmp_path / "known", "=cmd()", one[0])
    write_video(tmp_path / 'known/Zoë, "Z"\x1b/clip.mp4', clip_of([two[0]]))
    assert run_cli("enroll", f"--images={tmp_path / 'known'}", f"--gallery={gallery}") == 0
    group = clip_of([one[1], two[1], stranger[0]])
    write_image(tmp_path / "seen/day/group.png", group[0])
    write_video(tmp_path / "seen/door.mp4", group)
    write_image(tmp_path / "seen/wall.png", np.zeros((200, 300, 3), np.uint8))
    write_image(tmp_path / "seen/flat.png", np.zeros((112, 112, 3), np.uint8))
    (tmp_path / "seen/broken.mp4").write_bytes(b"x")
    command = ["identify", f"--gallery={gallery}", f"--out={out}", f"--draw={tmp_path / 'drawn'}", tmp_path / "seen"]
    assert run_cli(*command) == 0
    shown = capsys.readouterr()
    assert "\x1b" not in shown.out
    assert "1 file(s) with no face, 1 file(s) unreadable" in shown.out
    assert "broken.mp4: is damaged" in shown.err

    with out.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert ",".join(rows[0]) == "source,person,status,score,quality,left,top,width,height,start,end"
    for name, times in {"group.png": ("", ""), "door.mp4": ("0.00", "0.80")}.items():
        own = [row for row in rows if row["source"].endswith(name) and int(row["width"]) > 70]
        assert [(row["person"], row["status"], row["start"], row["end"]) for row in sorted(own, key=left_of)] == [
            ("'=cmd()", "match", *times),
            ('Zoë, "Z"\x1b', "match", *times),
            ("", "unknown", *times),
        ]
    assert [row["status"] for row in rows if row["source"].endswith("flat.png")] == ["unusable"]

    match = next(row for row in rows if row["status"] == "match")
    picture = tmp_path / "drawn/day/group.png"
    assert read_photo(picture)[int(match["top"]) + 50, left_of(match)].tolist() == [0, 130, 60]
    assert list((tmp_path / "drawn").glob("door.mp4.*s.jpg"))
    assert run_cli(*command) == 0
    picture.write_bytes(b"mine")
    assert run_cli(*command) == 2
    assert picture.read_bytes() == b"mine"


def left_of(row):
    return int(row["left"])


def test_enrolling_names_what_is_wrong_and_adds_only_what_is_new(people, trained, tmp_path):
    (ann, bob, cy, dee, eve, *_), known, gallery = people.values(), tmp_path / "known", tmp_path / "g"
    for name, photos in {"ann": ann[:2], "bob": [bob[0], dee[0]], "cy": [cy[0], eve[0]], "eve": eve[:1]}.items():
        file_under(known, name, *photos)
    write_image(known / "ann/wall.png", np.zeros((200, 300, 3), np.uint8))
    write_image(known / "ann/flat.png", np.zeros((112, 112, 3), np.uint8))
    (known / "ann/empty.jpg").touch()
    result = tfface.enroll(images=known, gallery=gallery)
    assert (result.people, result.added, len(result.unused)) == (3, 5, 5)
    for cause in ("wall.png: no face", "flat.png: its face is too poor", "empty.jpg: ", "also under the name eve"):
        assert any(cause in message for message in result.unused)
    assert sum("unlike the other faces of bob" in doubt for doubt in result.doubts) == 2

    file_under(known, "anne", ann[2])
    result = tfface.enroll(images=known, gallery=gallery)
    assert result.added == 1
    assert "is filed as anne, and matches ann" in result.doubts[0]
    shutil.move(known / "bob" / dee[0].name, known / "cy")
    write_image(known / "pair/both.png", clip_of([people[name][0] for name in list(people)[5:7]])[0])
    result = tfface.enroll(images=known, gallery=gallery)
    assert any("is enrolled as bob; if that is wrong, --remove" in message for message in result.unused)
    assert "both.png: shows several people" in result.doubts[0]
    with pytest.raises(InputError, match="nobody called bobb; did you mean bob"):
        tfface.enroll(gallery=gallery, remove="bobb")
    assert tfface.enroll(gallery=gallery, remove="bob").removed == 2
    assert [face.person for face in tfface.identify(bob[0], gallery=gallery).appearances if face.person] == []
    with pytest.raises(InputError, match="was enrolled with sface"):
        tfface.identify(bob[0], gallery=gallery, model=trained / "embedder.tflite")


def test_the_int8_form_is_the_same_model(sface, real_data):
    crops, exact = sorted(real_data.glob("lfw/test_hard/*/*"))[::300], tfface.Embedder()
    assert sface.info == exact.info
    assert worst_cosine(sface.embed(crops), exact.embed(crops)) > 0.998


def masked(crop):
    return cv2.fillPoly(
        crop.copy(), [np.int32([[16, 68], [56, 61], [96, 68], [90, 98], [56, 112], [22, 98]])], (165,) * 3
    )


SPOILERS = {
    "dark": lambda crop: crop // 16,
    "tiny": lambda crop: cv2.resize(cv2.resize(crop, (8, 8), interpolation=cv2.INTER_AREA), (112, 112)),
    "masked": masked,
    "noise": lambda crop: np.random.default_rng(crop.sum()).integers(0, 256, crop.shape, np.uint8),
    "upside down": lambda crop: crop[::-1],
}


@pytest.mark.parametrize("kind", SPOILERS)
def test_strangers_whom_the_model_cannot_tell_apart_do_not_match(kind, sface, people, real_data):
    crops = [read_face(real_data / "lfw/test" / name / files[0].name, 112) for name, files in people.items()]
    embeddings, qualities = sface.assess(map(SPOILERS[kind], crops))
    cosines, pairs = unit(embeddings) @ unit(embeddings).T, list(itertools.combinations(range(40), 2))
    matches = [verdict(cosines[i, j], sface.info.threshold, qualities[i], qualities[j]) for i, j in pairs]
    assert matches.count(True) <= 0.01 * len(pairs)


def test_compare_gives_no_verdict_on_what_is_no_face(sface, tmp_path, capsys):
    for level in (9, 10):
        write_image(tmp_path / f"{level}.png", np.full((112, 112, 3), level, np.uint8))
    judged = sface.judge(tmp_path / "9.png", tmp_path / "10.png")
    assert judged.cosine > judged.threshold
    assert judged.same_person is None
    assert max(judged.qualities) < FLOOR
    assert run_cli("compare", tmp_path / "9.png", tmp_path / "10.png") == 0
    assert "no verdict: too poor to judge" in capsys.readouterr().out


def test_calibrating_with_labels_or_without_sets_the_thresholds(people, gallery, sface, real_data, tmp_path):
    for name, files in people.items():
        file_under(tmp_path / "crops", name, *(real_data / "lfw/test" / name / file.name for file in files[:2]))
    crops, own, out = sorted(tmp_path.glob("crops/*/*")), shutil.copy(gallery, tmp_path), tmp_path / "t.json"
    vectors, owners = unit(sface.embed(crops)), np.array([crop.parent.name for crop in crops])
    expected = np.quantile((vectors @ vectors.T)[owners[:, None] != owners], 0.99)
    assert tfface.calibrate(labeled=tmp_path / "crops", out=out).people == 40
    assert json.loads(out.read_text())["threshold_at_far"]["0.01"] == pytest.approx(expected, abs=0.005)
    judged = tfface.compare_faces(*crops[:2], thresholds=out, far=0.01)
    assert judged.same_person
    assert judged.threshold == pytest.approx(expected, abs=0.005)

    result = tfface.calibrate(unlabeled=tmp_path / "crops", gallery=own)
    assert result.thresholds.at(0.01) == pytest.approx(expected, abs=0.01)
    assert tfface.Identifier(own, sface).threshold() == result.thresholds.for_search(0.01, 100)
    with pytest.raises(InputError, match="has 2 usable faces"):
        tfface.calibrate(unlabeled=crops[0].parent, out=out)


def test_align_and_training_take_videos(people, drawn, tmp_path):
    (one, two, three, *_), videos, out = people.values(), tmp_path / "videos", tmp_path / "crops"
    clip = write_video(videos / "door/a.mp4", clip_of([one[1], two[1]], [one[1], three[1]]))
    outcome = tfface.align_photos(images=videos, out=out, faces="all")
    names = list_images(out)
    tracks, frames = zip(*map(origin_of, names), strict=True)
    embeddings, qualities = tfface.Embedder().assess([out / name for name in names])
    vectors = unit(embeddings)
    assert len(set(tracks)) >= 3
    assert len(set(frames)) < len(names) == outcome.crops
    for i, j in itertools.combinations(np.flatnonzero(qualities >= FLOOR), 2):
        assert tracks[i] != tracks[j] or vectors[i] @ vectors[j] > 0.6
        assert frames[i] != frames[j] or vectors[i] @ vectors[j] < 0.4
    assert list_labeled(out) == [f"door/a.mp4.track1.{time:08d}ms.jpg" for time in range(0, 2000, 500)]
    assert tfface.align_photos(images=videos, out=out, faces="all").kept == 1

    for source in (videos, clip):
        job = plan_embedder(labeled=drawn / "labeled", unlabeled=source, out=tmp_path / "run")
        assert len(job.unlabeled) == len(names)
        np.testing.assert_array_equal(job.unlabeled.read(0)[0], read_face(out / names[0], 112))


def test_evaluating_draws_pairs_and_counts_a_photo_without_a_face(people, gallery, tmp_path):
    for name in list(people)[16:24]:
        file_under(tmp_path / "seen", name, *people[name][1:3])
    scores = tfface.evaluate_pairs(images=tmp_path / "seen")
    assert len(scores.genuine) == len(scores.impostor) == 8
    assert scores.genuine.min() > scores.impostor.max()

    write_image(tmp_path / "seen" / list(people)[16] / "wall.png", np.zeros((200, 300, 3), np.uint8))
    result = tfface.evaluate_gallery(gallery=gallery.parent / "known", probes=tmp_path / "seen")
    assert sorted(result.ranks[result.mated]) == [1] * 8 + [20]


def test_for_another_model_the_pixels_tell_what_is_no_whole_clear_face(people, real_data, cache):
    """SFace fed otherwise is such a model, of which nothing is known."""
    other = tfface.Embedder("sface", input="0,1,bgr")
    crops = [read_face(real_data / "lfw/test" / name / files[0].name, 112) for name, files in people.items()][:8]
    assert other.assess(crops)[1].min() > FLOOR
    blocks = [cv2.resize(crop[::11, ::11], (112, 112), interpolation=cv2.INTER_NEAREST) for crop in crops]
    for spoiled in (blocks, *(map(SPOILERS[kind], crops) for kind in ("dark", "masked", "noise"))):
        assert other.assess(spoiled)[1].max() < FLOOR
    assert np.median(other.assess(faces(8))[1]) < FLOOR
