import contextlib
import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfface import InputError
from tfface.core.images import write_image
from tfface.data.sources.faces import load_labeled, load_unlabeled
from tfface.data.sources.lists import read_list
from tfface.data.tables import SEPARATORS

ROWS = "in/a.png,Zoë\nin/b.png,Bo\nin/c.png,Zoë\n"
CLEAN = "path,identity\n" + ROWS


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    for shade, name in enumerate(["a", "b", "c", "d e, f"]):
        write_image(root / f"in/{name}.png", np.full((8, 8, 3), shade, np.uint8))
    return root


def saved(root, text):
    (root / "list.csv").write_bytes(text.encode(errors="surrogateescape"))
    return root / "list.csv"


def shades(faces):
    return [faces.read(index)[0][0, 0, 0] for index in range(len(faces))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        ";\n" + ROWS.replace(",", ";"),
        ROWS.replace(",", " "),
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("in/", "in\\"),
        "The path of each face;\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;\n"),
        CLEAN.replace(",", "\t").replace("path", "PATH"),
        CLEAN.replace(",", ", ").replace("Bo", '"Bo"').replace("ë", "e\u0308", 1),
        CLEAN.replace("in/", "{root}/in/"),
        CLEAN + CLEAN,
        CLEAN.replace("identity", "identity,notes").replace("Bo", 'Bo,"retake\nblurry, dark"'),
        "\n".join("x," + ",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_list_is_read_however_it_was_saved(root, text):
    expected = load_labeled([saved(root, CLEAN)]).fingerprint()
    path = saved(root, text.format(root=root))
    faces = load_labeled([path])
    assert (faces.people, faces.labels.tolist(), faces.fingerprint()) == (["Bo", "Zoë"], [1, 0, 1], expected)
    assert shades(faces) == shades(load_unlabeled([path])) == [0, 1, 2]


@pytest.mark.parametrize("header", ["", "Path\n"])
def test_unlabeled_faces_need_only_paths(root, header):
    path = saved(root, header + "in/d e, f.png\nin/b.png\n")
    assert shades(load_unlabeled([path])) == [3, 1]
    with pytest.raises(InputError, match="has no header line with the columns path, identity"):
        load_labeled([path])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("identity", "age", "has no header line"),
        (ROWS, "", "lists no images"),
        (",Bo", ",", "line 3: has no identity"),
        (",Bo", ",Bo,1", "line 3: has 3 cells under 2 columns"),
        ("b.png", "a.png", "line 3: gives in/a.png to Bo, and earlier to Zoë"),
        ("Bo", "Zoë", "at least two people; found 1"),
        ("Bo", "B\udcf6", "not UTF-8"),
        ("in/", "out/", r"3 of 3 tried are unusable.*out/a\.png: cannot be read \(No such file"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(root, old, new, message):
    with pytest.raises(InputError, match=rf"list\.csv.*{message}"):
        load_labeled([saved(root, CLEAN.replace(old, new))])


def test_a_useless_list_is_not_hidden_by_a_good_folder(root):
    with pytest.raises(InputError, match=r"list\.csv: 1 of 1 tried are unusable"):
        load_unlabeled([root / "in", saved(root, "out/a.png")])


def test_a_missing_image_is_skipped_and_listed(root):
    faces = load_labeled([saved(root, CLEAN + "in/gone.png,Bo\n")])
    assert list(faces.unreadable) == [str(root / "in/gone.png")]
    assert faces.read(3)[1] != 3


def test_the_kind_of_space_in_a_name_does_not_matter(root):
    text = CLEAN.replace("Zoë", "Al  B", 1).replace("Zoë", "Al\N{NO-BREAK SPACE}B")
    assert load_labeled([saved(root, text)]).people == ["Al B", "Bo"]


def test_a_fingerprint_follows_the_identities(root):
    first, second = (load_labeled([saved(root, text)]).fingerprint() for text in (ROWS, ROWS.replace("Zoë", "Bo", 1)))
    assert first != second


cells = st.text('ab ,;|"é', min_size=1).map(lambda text: " ".join(text.split())).filter(bool)


@given(st.dictionaries(cells, cells, min_size=1), st.sampled_from(SEPARATORS))
def test_whatever_was_written_is_read_back(root, rows, separator):
    with (root / "written.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "identity"), *rows.items()])
    assert read_list(root / "written.csv", labeled=True) == (list(rows), list(rows.values()))


@given(st.sampled_from([CLEAN, ROWS]), st.integers(0, len(CLEAN)), st.integers(0, 9), st.text('.\t\n\r ,;"\0a/'))
def test_an_edited_list_is_read_or_refused_cleanly(root, text, start, length, insert):
    with contextlib.suppress(InputError):
        faces = load_labeled([saved(root, text[:start] + insert + text[start + length :])])
        assert faces.fingerprint().startswith(f"{len(faces.labels)} images")
        assert sorted(set(faces.labels)) == list(range(len(faces.people)))
