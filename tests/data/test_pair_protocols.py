import contextlib
import itertools
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import unit
from tfface import InputError
from tfface.data.protocols.pairs import Pairs, load_pairs, read_pairs

A, B, C = b"\xff\xd8a\n'", b"\xff\xd8b\\", b"\xff\xd8c" * 100
IMAGES, SAME = [A, B, A, C, bytes(bytearray(C)), B], [True, False, False]


def load_bin(folder, data):
    (folder / "set.bin").write_bytes(data)
    return load_pairs(folder / "set.bin")


def assert_is_the_bin(pairs):
    assert [image.data for image in pairs.images] == [A, B, C]
    assert (pairs.indices.tolist(), pairs.same.tolist(), pairs.people) == ([[0, 1], [0, 2], [2, 1]], SAME, [])


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    ("image", "verdicts"),
    [
        (bytes, list),
        (bytearray, lambda same: tuple(map(int, same))),
        (lambda data: np.frombuffer(data, np.uint8), np.array),
        (lambda data: np.array(list(data), np.uint8)[:, None], lambda same: list(np.array(same))),
    ],
)
def test_a_bin_in_every_spelling_holds_each_image_once(image, verdicts, protocol, tmp_path):
    assert_is_the_bin(load_bin(tmp_path, pickle.dumps(([image(data) for data in IMAGES], verdicts(SAME)), protocol)))


def test_python_2_bins(tmp_path):
    binary = b"".join(b"T" + len(data).to_bytes(4, "little") + data for data in IMAGES)
    assert_is_the_bin(load_bin(tmp_path, b"\x80\2]q\0(" + binary + b"e]q\1(\x88\x89\x89e\x86q\2."))
    text = "".join(f"S{repr(data)[1:]}\na" for data in IMAGES)
    assert_is_the_bin(load_bin(tmp_path, f"((lp0\n{text}(lp1\nI01\naI00\naI00\natp2\n.".encode()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IMAGES, "is not an InsightFace .bin"),
        ((IMAGES[:5], SAME), "has 5 images for 3 verdicts"),
        ((IMAGES, [1, 0, 2]), "verdict on pair 3 is neither"),
        ((IMAGES, np.array([1.0, 0, 0])), "verdicts are not a list of booleans"),
        ((IMAGES, [True] * 3), "needs pairs of one person, and pairs of two"),
        (([], []), "needs pairs of one person"),
        (([A, B, A, None, A, B], SAME), "pair 2, second image: is not the bytes"),
        (([np.zeros((4, 4, 3), np.uint8)] * 6, SAME), "pair 1, first image: is not the bytes"),
        (([np.zeros(4, np.float32)] * 6, SAME), "pair 1, first image: is not the bytes"),
        ((IMAGES, range(3)), "names 'builtins.range'"),
    ],
)
def test_bad_bins_name_the_file_and_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=rf"set\.bin.*{message}"):
        load_bin(tmp_path, pickle.dumps(content))


def test_a_bin_takes_neither_images_nor_embeddings(tmp_path):
    with pytest.raises(InputError, match="holds its own images"):
        load_pairs(tmp_path / "set.BIN", tmp_path)
    with pytest.raises(InputError, match=r"have no names to find in e\.npz"):
        read_pairs(tmp_path / "set.bin", [], "e.npz")


ARRAY_BIN = pickle.dumps(([np.frombuffer(data[:5], np.uint8) for data in IMAGES], np.array(SAME)), 2)


def test_a_bin_cut_anywhere_is_refused(tmp_path):
    for end in range(len(ARRAY_BIN)):
        with pytest.raises(InputError, match=r"set\.bin: is cut off"):
            load_bin(tmp_path, ARRAY_BIN[:end])


@given(st.integers(0, len(ARRAY_BIN)), st.integers(0, 4), st.binary(max_size=4))
def test_an_edited_bin_is_read_or_refused_cleanly(tmp_path_factory, start, length, insert):
    with contextlib.suppress(InputError):
        pairs = load_bin(tmp_path_factory.getbasetemp(), ARRAY_BIN[:start] + insert + ARRAY_BIN[start + length :])
        assert pairs.indices.shape == (len(pairs.same), 2)
        assert pairs.indices.max() == len(pairs.images) - 1


def test_fingerprints_tell_bins_apart(tmp_path):
    contents = [(IMAGES, SAME), (IMAGES, SAME[::-1]), ([A, B, A, C, C, A], SAME), ([A, B, A, b"d", b"d", B], SAME)]
    prints = [load_bin(tmp_path, pickle.dumps(content)).fingerprint() for content in contents]
    assert len(set(prints)) == 4
    assert load_bin(tmp_path, pickle.dumps(contents[0], 2)).fingerprint() == prints[0]


def test_impostors_are_all_strangers_if_known_and_else_those_listed():
    embeddings = np.random.default_rng(0).normal(size=(4, 5))
    indices, units = np.array([[0, 1], [1, 2], [3, 0]]), unit(embeddings)
    known = Pairs(["x"] * 4, ["a", "a", "b", "c"], indices, 2)
    strangers = [units[i] @ units[j] for i, j in itertools.combinations(range(4), 2) if (i, j) != (0, 1)]
    np.testing.assert_allclose(known.impostor_cosines(embeddings), strangers)
    listed = Pairs(["x"] * 4, [], indices, 2, np.array([True, False, False]))
    np.testing.assert_allclose(listed.impostor_cosines(embeddings), [units[1] @ units[2], units[3] @ units[0]])


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


FILES = ["a/1.jpg", "a/2.PNG", "Zoe\u0308.jpg"]
TABLE = "path1,path2,same\na/1.jpg,a/2.PNG,1\nZoë.jpg,a/1.jpg,0\n"


def load_table(folder, text):
    touch(folder, FILES)
    (folder / "pairs.csv").write_bytes(text.encode())
    return load_pairs(folder / "pairs.csv")


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffOur pairs;;\r\n\r\n" + TABLE.replace(",", ";").replace("\n", "\r\n;;\r\n"),
        TABLE.replace("/", "\\").replace(",1\n", ",TRUE\n").replace(",0\n", ",No\n"),
        'n,Same,Path1,Path2\n1,1.0,./a/1.jpg,"a/2.PNG"\n2,0,Zoë.jpg,a/1.jpg',
        TABLE.replace("same", "same,notes").replace(",1\n", ',1,"x\ny"\n'),
        TABLE.partition("\n")[2],
        TABLE.partition("\n")[2].replace(",", " "),
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    pairs = load_table(tmp_path, text)
    assert pairs.images == [str(tmp_path / name) for name in FILES]
    assert (pairs.indices.tolist(), pairs.same.tolist(), pairs.folds) == ([[0, 1], [2, 0]], [True, False], 2)
    assert read_pairs(tmp_path / "pairs.csv", FILES[::-1], "embeddings").images == FILES


def test_a_tables_paths_start_at_images_or_are_absolute(tmp_path):
    touch(tmp_path, ["faces/1.jpg", "faces/2.jpg", "else/3.jpg"])
    (tmp_path / "p.txt").write_text(f"1.jpg,2.jpg,1\n1.jpg,{tmp_path}/else/3.jpg,0")
    pairs = load_pairs(tmp_path / "p.txt", tmp_path / "faces")
    assert pairs.images == [f"{tmp_path}/{name}" for name in ("faces/1.jpg", "faces/2.jpg", "else/3.jpg")]


def test_images_that_no_path_of_a_table_leads_to_is_refused(tmp_path):
    touch(tmp_path, ["photos/1.jpg", "photos/2.jpg", "crops/1.jpg", "crops/2.jpg"])
    (tmp_path / "p.csv").write_text("{0}/1.jpg,{0}/2.jpg,1\n{0}/2.jpg,{0}/1.jpg,0".format(tmp_path / "photos"))
    assert load_pairs(tmp_path / "p.csv", tmp_path / "photos").images == load_pairs(tmp_path / "p.csv").images
    with pytest.raises(InputError, match=r"p\.csv: its paths are all absolute, and none is in .*crops"):
        load_pairs(tmp_path / "p.csv", tmp_path / "crops")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("2.PNG", "2.jpg"), "names images that are not in .*: a/2.jpg"),
        (TABLE.replace(",0", ",maybe"), "line 3: expected two paths, then 1"),
        (TABLE.replace(",0", ""), "line 3: has no same"),
        (TABLE.replace("same", "different"), "no header line with the columns path1, path2, same"),
        ("a/1.jpg,a/2.PNG\n", "line 1: expected two paths"),
        ("path1,path2,same\n", "needs pairs of one person"),
    ],
)
def test_bad_tables_name_the_file_and_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"pairs\.csv.*{message}"):
        load_table(tmp_path, text)


@pytest.mark.parametrize("verdicts", [[1, 0, 0, 0] * 10, [1] * 10 + [0] * 30])
def test_every_fold_of_a_table_gets_both_kinds(verdicts, tmp_path):
    (tmp_path / "p.csv").write_text("".join(f"{row}.jpg,x.jpg,{same}\n" for row, same in enumerate(verdicts)))
    pairs = read_pairs(tmp_path / "p.csv", ["x.jpg", *(f"{row}.jpg" for row in range(40))], "embeddings")
    rows = [int(pairs.images[index].removesuffix(".jpg")) for index in pairs.indices[:, 0]]
    assert sorted(rows) == list(range(40))
    assert pairs.same.tolist() == [verdicts[row] for row in rows]
    assert pairs.same.reshape(10, 4).sum(axis=1).tolist() == [1] * 10


@given(st.integers(0, len(TABLE)), st.integers(0, 9), st.text('01/\\.\t\n ,;"\0aë', max_size=6))
def test_an_edited_table_is_read_or_refused_cleanly(tmp_path_factory, start, length, insert):
    with contextlib.suppress(InputError):
        pairs = load_table(tmp_path_factory.getbasetemp() / "table", TABLE[:start] + insert + TABLE[start + length :])
        assert sorted(pairs.same) == [False, True]


def write_cfp(root):
    """Three people, each with two frontal images and one in profile, and two folds."""
    frontal = [f"00{person}/frontal/0{shot}.jpg" for person in (1, 2, 3) for shot in (1, 2)]
    profile = [f"00{person}/profile/01.jpg" for person in (1, 2, 3)]
    touch(root / "Data/Images", frontal + profile)
    files = {
        f"Pair_list_{pose}.txt": "".join(f"{n} ../Data/Images/{name}\r\n" for n, name in enumerate(names, 1))
        for pose, names in (("F", frontal), ("P", profile))
    }
    for fold, pairs in {"FF/01": "1,2 1,3", "FF/02": "3,4 4,6", "FP/01": "2,1 1,2", "FP/02": "6,3 3,1"}.items():
        files[f"Split/{fold}/same.txt"], files[f"Split/{fold}/diff.txt"] = pairs.split()
    for name, text in files.items():
        (root / "Protocol" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "Protocol" / name).write_text(text)
    return root / "Protocol"


@pytest.mark.parametrize("images", ["", "Data/Images"])
@pytest.mark.parametrize(
    ("split", "expected"),
    [("FF", "1f1 1f2 1f1 2f1 2f1 2f2 2f2 3f2"), ("FP", "1f2 1p1 1f1 2p1 3f2 3p1 2f1 1p1")],
)
def test_cfp(split, expected, images, tmp_path):
    pairs = load_pairs(write_cfp(tmp_path) / "Split" / split, tmp_path / images)
    names = [pairs.images[index].removeprefix(f"{tmp_path}/Data/Images/") for index in pairs.indices.ravel()]
    assert [name[2] + name[4] + name[-5] for name in names] == expected.split()
    assert [pairs.people[index] for index in pairs.indices.ravel()] == [name[:3] for name in names]
    assert (pairs.same.tolist(), pairs.folds) == ([True, False] * 2, 2)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("Split/FP/02/same.txt", "6,4", r"02/same\.txt, line 1: names image 4, which"),
        ("Split/FP/02/same.txt", "6", r"02/same\.txt, line 1: expected 'i,j'"),
        ("Split/FP/02/same.txt", "1,3", r"02/same\.txt, line 1: .* are two people"),
        ("Split/FP/02/diff.txt", "", "02: has 1 pairs, and .*01 has 2"),
        ("Pair_list_P.txt", "1 01.jpg", r"_P\.txt, line 1: expected a number and a path"),
        ("Pair_list_P.txt", "1 a/b/1.jpg\n1 a/b/2.jpg", r"_P\.txt, line 2: gives the number 1 to a second"),
    ],
)
def test_a_damaged_cfp_names_the_file_and_cause(file, text, message, tmp_path):
    (write_cfp(tmp_path) / file).write_text(text)
    with pytest.raises(InputError, match=message):
        load_pairs(tmp_path / "Protocol/Split/FP", tmp_path / "Data")


def test_cfp_needs_one_split_and_all_its_images(tmp_path):
    protocol = write_cfp(tmp_path)
    with pytest.raises(InputError, match="must be CFP's Protocol/Split/FF or"):
        load_pairs(protocol, tmp_path / "Data")
    with pytest.raises(InputError, match="needs --images"):
        load_pairs(protocol / "Split/FP")
    shutil.rmtree(tmp_path / "Data/Images/002/profile")
    with pytest.raises(InputError, match=r"FP: names images that are not in .*: 002/profile/01"):
        load_pairs(protocol / "Split/FP", tmp_path / "Data")


@given(
    st.sampled_from(["Pair_list_F.txt", "Split/FP/01/same.txt"]), st.integers(0, 60), st.text("019/,. \n²", max_size=4)
)
def test_an_edited_cfp_is_read_or_refused_cleanly(tmp_path_factory, file, start, insert):
    protocol = write_cfp(tmp_path_factory.getbasetemp() / "cfp")
    text = (protocol / file).read_text()
    (protocol / file).write_text(text[:start] + insert + text[start + 1 :])
    with contextlib.suppress(InputError):
        pairs = load_pairs(protocol / "Split/FP", protocol.parent / "Data")
        assert pairs.same.tolist() == [pairs.people[i] == pairs.people[j] for i, j in pairs.indices]
