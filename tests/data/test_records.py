import contextlib
import itertools
import mmap
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import run_python, set_aside
from tfface import InputError
from tfface.core.images import Encoded, read_face, write_image
from tfface.data.sources import recordio, records
from tfface.data.sources.faces import digest_files, load_labeled, load_unlabeled
from tfface.data.sources.files import check_source
from tfface.data.sources.records import open_records

MAGIC = bytes.fromhex("0a23d7ce")
PEOPLE = [0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 4, 4]


def pack(label, image=b"", ids=bytes(16)):
    if isinstance(label, tuple):
        return struct.pack(f"<If16s{len(label)}f", len(label), 0, ids, *label) + image
    return struct.pack("<If16s", 0, label, ids) + image


def frame(data):
    cuts = [at for at in range(0, len(data), 4) if data[at : at + 4] == MAGIC]
    parts = [data[start + 4 : stop] for start, stop in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
    flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    frames = (MAGIC + struct.pack("<I", flag << 29 | len(part)) + part for flag, part in zip(flags, parts, strict=True))
    return b"".join(frames) + bytes(-len(data) % 4)


def write(folder, packed, index=True):
    """Writes {key: data} in that order, and an index in another. Returns the .rec and each key's offset."""
    folder.mkdir(exist_ok=True)
    content, offsets = b"", {}
    for key, data in packed.items():
        offsets[key] = len(content)
        content += frame(data)
    (folder / "train.rec").write_bytes(content)
    (folder / "train.idx").unlink(missing_ok=True)
    if index:
        lines = random.Random(0).sample([f"{key}\t{offset}\n" for key, offset in offsets.items()], len(offsets))
        (folder / "train.idx").write_text("".join(lines))
    return folder / "train.rec", offsets


def flat(shade):
    """Bytes after a PNG's end are ignored, and these make the writer split every third record."""
    image = cv2.imencode(".png", np.full((8, 8, 3), shade, np.uint8))[1].tobytes()
    return image + bytes(-len(image) % 4) + MAGIC * 2 + b"x" if shade % 3 == 0 else image


def plain(people=PEOPLE, images=None):
    images = images or [flat(shade) for shade in range(len(people))]
    return {key: pack(person, image) for key, (person, image) in enumerate(zip(people, images, strict=True))}


def with_header(people=PEOPLE, images=None, stored=float):
    """As InsightFace writes it: the images, a range of keys for each person, and last of all key 0."""
    packed = {key + 1: data for key, data in plain([(person, 1) for person in people], images).items()}
    bounds = [key + 1 for key in range(len(people)) if not key or people[key] != people[key - 1]] + [len(people) + 1]
    for start, stop in itertools.pairwise(bounds):
        packed[len(packed) + 1] = pack((stored(start), stored(stop)))
    packed[0] = pack((stored(bounds[-1]), stored(len(packed) + 1)))
    return packed


def edit(path, offset, data):
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(data)


def contents(faces):
    """(shade, identity number) of each face that can be read."""
    pixels = [faces.try_read(index) for index in range(len(faces))]
    names = [faces.people[label].partition("/")[2] for label in faces.labels]
    return [(int(face[0, 0, 0]), int(name)) for face, name in zip(pixels, names, strict=True) if face is not None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


@pytest.mark.parametrize("index", [True, False])
def test_a_file_that_mxnet_wrote_is_read(real_data, tmp_path, index):
    source = real_data / "formats/recordio"
    for name in ("train.rec", "train.idx")[: 1 + index]:
        (tmp_path / name).symlink_to(source / name)
    opened = open_records(tmp_path / "train.rec", labeled=True)
    listed = np.loadtxt(source / "train.lst", usecols=(1, 3, 4))
    images = [cv2.imdecode(np.frombuffer(opened.source(row).data, np.uint8), 1) for row in range(len(opened))]
    assert [
        [number, *image.shape[1::-1]] for number, image in zip(opened.numbers, images, strict=True)
    ] == listed.tolist()


@pytest.mark.parametrize(
    "people", [PEOPLE, [person + 1 for person in PEOPLE], [70, 70, 3, 3, 900_000, 3, 2**25, 2**25 + 400, 5]]
)
def test_every_layout_gives_each_face_its_own_identity(tmp_path, people):
    header_first = dict(sorted(with_header(people).items()))
    for packed in (plain(people), with_header(people), header_first):
        fingerprints = set()
        for index in (True, False):
            rec, _ = write(tmp_path, packed, index)
            faces, unlabeled = load_labeled([tmp_path]), load_unlabeled([rec])
            assert contents(faces) == list(enumerate(people))
            assert (faces.labels.dtype, len(faces.people), faces.unreadable) == (np.int32, len(set(people)), {})
            assert [unlabeled.read(row)[0][0, 0, 0] for row in range(len(unlabeled))] == list(range(len(people)))
            fingerprints.add((faces.fingerprint(), unlabeled.fingerprint()))
        assert len(fingerprints) == 1


def test_identity_records_spare_reading_the_images_and_are_checked_later(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_SAMPLED", 2)
    packed = with_header() | {5: pack(2, flat(4))}
    faces = load_labeled([write(tmp_path, packed)[0]])
    assert faces.labels.tolist() == PEOPLE
    assert contents(faces) == [pair for pair in enumerate(PEOPLE) if pair[0] != 4]
    assert "is labeled 2, but the file lists it under identity 1" in next(iter(faces.unreadable.values()))


@pytest.mark.parametrize("people", [PEOPLE, [*PEOPLE, 4], [*PEOPLE, 5, 5]])
def test_keys_that_float32_has_rounded_are_not_trusted(tmp_path, monkeypatch, people):
    monkeypatch.setattr(records, "_SAMPLED", 2)
    monkeypatch.setattr(records, "_EXACT", 8)
    packed = with_header(people, stored=lambda key: key if key <= 8 else 2 * round(key / 2))
    assert contents(load_labeled([write(tmp_path, packed)[0]])) == list(enumerate(people))


def test_identities_that_float32_may_have_merged_are_refused(tmp_path):
    rec, _ = write(tmp_path, plain([2**24 + person for person in PEOPLE]))
    with pytest.raises(InputError, match=r"train\.rec: .* near 16,777,216 lie too close for float32"):
        load_labeled([rec])
    assert len(load_unlabeled([rec])) == len(PEOPLE)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("layout", [plain, with_header])
@pytest.mark.parametrize(
    ("at", "data", "cause"),
    [
        (0, b"oops", "is damaged"),
        (4, struct.pack("<I", 7 << 29), "is damaged"),
        (4, struct.pack("<I", 2**29 - 1), "claims 536,870,911 bytes"),
        (8, struct.pack("<I", 2**32 - 1), "too few for its header and labels"),
        (8, struct.pack("<If", 0, np.nan), "nan"),
        (8, struct.pack("<If", 0, 1.5), "1.5"),
        (8, struct.pack("<If", 0, -1), "-1"),
        (32, b"oops" * 4, ""),
    ],
)
def test_a_damaged_record_is_named_and_the_others_are_used(tmp_path, caplog, layout, index, at, data, cause):
    rec, offsets = write(tmp_path, layout(), index)
    offset = list(offsets.values())[4]
    edit(rec, offset + at, data)
    faces = load_labeled([rec])
    assert contents(faces) == [pair for pair in enumerate(PEOPLE) if pair[0] != 4]
    name = f"{rec}, record at byte {offset}"
    assert cause in faces.unreadable[name].removeprefix(name)
    assert caplog.text.count(name) == 1


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("lost", [5, 300])
def test_a_file_that_is_cut_off_is_refused(tmp_path, index, lost):
    rec, _ = write(tmp_path, plain(), index)
    rec.write_bytes(rec.read_bytes()[:-lost])
    with pytest.raises(InputError, match=r"train\.rec.*is cut off"):
        load_unlabeled([rec])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", r"train\.idx: has no line with a key"),
        ("0\t0\n", r"train\.idx: is cut off"),
        ("0\t0\n\n1\n", r"train\.idx, line 3: expected a key"),
        ("0\t0\n1\t-4\n", r"train\.idx, line 2: expected a key"),
        ("0\t0\n1\t" + "9" * 30, r"train\.idx, line 2: expected a key"),
        ("0\t0\n1\t" + "9" * 17, r"train\.idx belongs to another file"),
        ("0\t0\n1\t13\n2\t20\n", r"train\.rec: 2 of 3 records are unusable"),
    ],
)
def test_a_bad_index_is_refused_with_the_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr("tfface.core.files._BLOCK", 2)
    write(tmp_path, plain())
    (tmp_path / "train.idx").write_text(text)
    with pytest.raises(InputError, match=message):
        load_labeled([tmp_path])


def test_an_index_may_be_saved_by_an_editor_and_leave_records_out(tmp_path, caplog):
    _, offsets = write(tmp_path, plain())
    lines = [f"{key} {offset}\r\n\r\n" for key, offset in offsets.items() if key != 1]
    (tmp_path / "train.idx").write_bytes("".join(["\ufeff", *lines, lines[0]]).encode())
    assert contents(load_labeled([tmp_path])) == [pair for pair in enumerate(PEOPLE) if pair[0] != 1]
    assert f"leaves out records, such as the one at byte {offsets[1]}" in caplog.text


def test_huge_claims_are_met_under_a_memory_cap(tmp_path):
    rec, offsets = write(tmp_path / "claims", plain() | {2: pack(0, b"P6 7000 7000 255 ")})
    edit(rec, offsets[1] + 4, struct.pack("<I", 2**29 - 1))
    edit(rec, 2**30, frame(pack(4, flat(12))))
    with (tmp_path / "claims/train.idx").open("a") as index:
        index.write(f"12\t{2**30}\n")
    write(tmp_path / "zeros", plain())
    edit(tmp_path / "zeros/train.idx", 2**30, b"\0")
    code = """
import resource, sys
from pathlib import Path
from tfface.data.sources.faces import load_labeled
cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(len(load_labeled([Path(sys.argv[1], "claims")]).unreadable))
load_labeled([Path(sys.argv[1], "zeros")])
"""
    result = run_python(code, tmp_path)
    assert result.stdout == "2\n"
    assert f"byte {offsets[1]}: claims more than the 32 MB" in result.stderr
    assert f"InputError: {tmp_path}/zeros/train.idx, line 13: has over" in result.stderr


payloads = st.lists(st.sampled_from([MAGIC, b"a", b"four", bytes(4060)]), min_size=1, max_size=5).map(b"".join)
ids = st.sampled_from([bytes(16), MAGIC * 4, bytes(12) + MAGIC])


@given(st.lists(st.tuples(st.integers(0, 2**24 - 1), st.integers(0, 3), payloads, ids), min_size=1), st.booleans())
def test_whatever_was_written_is_read_back(folder, written, index):
    packed = [pack((label, 7, 8)[:count] or label, image, ids) for label, count, image, ids in written]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recordio, "_WINDOW_BYTES", mmap.ALLOCATIONGRANULARITY)
        opened = open_records(write(folder, dict(enumerate(packed)), index)[0], labeled=True)
    assert not opened.damaged
    assert [(number, opened.source(row).data) for row, number in enumerate(opened.numbers)] == [
        (label, image) for label, _, image, _ in written
    ]


@pytest.mark.parametrize("target", ["train.rec", "train.idx", None])
@given(st.sampled_from([plain, with_header]), st.data())
def test_an_edited_file_is_read_or_refused_cleanly(folder, target, layout, data):
    images = [b"%d" % shade + MAGIC[1:] + MAGIC for shade in range(len(PEOPLE))]
    rec, _ = write(folder, layout(images=images), index=bool(target))
    path = folder / (target or "train.rec")
    content = path.read_bytes()
    start, length = data.draw(st.integers(0, len(content))), data.draw(st.sampled_from([0, 1, 4, 9, 9999]))
    insert = data.draw(st.binary(max_size=4) | st.sampled_from([MAGIC, b"\xff" * 4, b"\n", b"9"]))
    path.write_bytes(content[:start] + insert + content[start + length :])
    with contextlib.suppress(InputError):
        opened = open_records(rec, labeled=True)
        numbers, labels = opened.people()
        read = []
        for row, label in enumerate(labels):
            with contextlib.suppress(InputError):
                read.append((opened.source(row).data, numbers[label]))
        # One edit reaches at most one record's label or image.
        assert len(set(read) - set(zip(images, PEOPLE, strict=True))) <= 1


def test_sources_mix_and_a_number_holds_only_in_its_own_rec(tmp_path):
    first, second = (write(tmp_path / name, plain([0, 1, 1]))[0] for name in "ab")
    for name in ("0", "Ada"):
        write_image(tmp_path / f"people/{name}/1.png", np.full((8, 8, 3), 50, np.uint8))
    (tmp_path / "list.csv").write_text("path,identity\npeople/0/1.png,Ada\n")
    faces = load_labeled([first, tmp_path / "people", second.parent, tmp_path / "list.csv"])
    assert faces.people == ["0", "Ada", "rec1/0", "rec1/1", "rec2/0", "rec2/1"]
    assert faces.labels.tolist() == [2, 3, 3, 0, 1, 4, 5, 5, 1]
    chosen = faces.subset([7, 3, 0])
    assert (chosen.people, chosen.labels.tolist()) == (["0", "rec1/0", "rec2/1"], [2, 0, 1])
    with ThreadPoolExecutor(4) as pool:
        assert [pixels[0, 0, 0] for pixels in pool.map(chosen.try_read, [0, 1, 2] * 20)] == [2, 50, 0] * 20
    with pytest.raises(InputError, match="is given twice"):
        load_labeled([first, first.parent])


def test_a_folder_with_images_beside_its_rec_is_still_a_folder_of_images(tmp_path, caplog):
    rec, _ = write(tmp_path, plain())
    write_image(tmp_path / "Ada/1.png", np.zeros((8, 8, 3), np.uint8))
    assert len(load_unlabeled([tmp_path])) == 1
    assert f"give {rec}" in caplog.text


def test_a_fingerprint_follows_labels_and_images_but_not_the_place(tmp_path):
    versions = [plain(), plain(), plain([1, *PEOPLE[1:]]), plain() | {1: pack(0, flat(2))}]
    first, *others = (
        load_labeled([write(tmp_path / str(place), packed)[0]]).fingerprint() for place, packed in enumerate(versions)
    )
    assert [other == first for other in others] == [True, False, False]


def test_people_are_set_aside_as_encoded_images(tmp_path):
    rest, pairs = set_aside(load_labeled([write(tmp_path, with_header())[0]]), 0.5)
    assert all(isinstance(image, Encoded) for image in pairs.images)
    shades = [read_face(image, 8)[0, 0, 0] for image in pairs.images]
    assert pairs.people == [f"rec1/{PEOPLE[shade]}" for shade in shades]
    assert contents(rest) == [pair for pair in enumerate(PEOPLE) if pair[0] not in shades]
    assert (len(rest.people), len(set(pairs.people))) == (3, 2)
    for shade in shades:
        (tmp_path / str(shade)).write_bytes(flat(int(shade)))
    files = [str(tmp_path / str(shade)) for shade in shades]
    assert digest_files(pairs.people, pairs.images) == digest_files(pairs.people, files)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone", None, "no such folder or file"),
        ("a.rec", b"", "is empty"),
        ("a.REC", b"<html>", "not a RecordIO file"),
        ("train.idx", b"0\t0\n", "give the .rec beside it"),
        ("a.zip", b"PK", "is not a folder, a video, a .rec, or a list"),
    ],
)
def test_what_is_no_source_is_refused_at_once(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        check_source(tmp_path / name)
