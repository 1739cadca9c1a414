import contextlib
import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfface.core.errors import InputError
from tfface.core.images import Encoded
from tfface.data.protocols.groups import read_groups
from tfface.data.protocols.pairs import Pairs
from tfface.report.groups import group_rates, shared_threshold

PEOPLE = [person for person in ("ann", "bob", "cy", "zoé", "eve") for _ in range(2)]
PAIRS = Pairs(
    [f"/faces/{person}/{index % 2}.jpg" for index, person in enumerate(PEOPLE)],
    PEOPLE,
    np.array(list(itertools.combinations(range(10), 2))),
    5,
)
NAMELESS = dataclasses.replace(PAIRS, people=[], verdicts=PAIRS.same)
ENCODED = [Encoded(f"image {index}", b"") for index in range(10)]


def read(folder, text, pairs=PAIRS):
    (folder / "groups.csv").write_bytes(text.encode())
    return read_groups(folder / "groups.csv", pairs)


@pytest.mark.parametrize(
    "text",
    [
        "person,group\nann,day\nbob,day\ncy,night\nzoé,night\nnobody,dusk",
        "\ufeffOur staff\r\nGroup;Identity;Age\r\nday;ann;3\r\n;;\r\nDay;bob;4\r\nnight;cy;\r\nNIGHT;zoe\u0301;5\r\n",
        "path,group\nann/0.jpg,day\n./ann/1.jpg,day\nbob\\0.png,day\nbob/1,day\n"
        "/faces/cy/0.jpg,night\nfaces/cy/1.jpg,night\nzoé/0.jpg,night\nzoé/1.JPG,night",
    ],
)
def test_spellings_of_one_table(tmp_path, text, caplog):
    groups = read(tmp_path, text)
    assert groups.names == ["day", "night"]
    assert groups.of_face.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, -1, -1]
    assert "no group for" in caplog.text
    assert "eve" in caplog.text


@pytest.mark.parametrize(
    ("text", "pairs", "cause"),
    [
        ("ann,day", PAIRS, "no header"),
        ("name,group\nann,day", PAIRS, "person or path"),
        ("person,group", PAIRS, "no rows"),
        ("person,group\nann,", PAIRS, "line 2: has no group"),
        ("person,group\nann,day\nann,night", PAIRS, "line 3: puts ann in night"),
        ("person,group\nsomeone,day", PAIRS, "someone"),
        ("path,group\n0.jpg,day", PAIRS, "more than one face"),
        ("person,group\nann,day", NAMELESS, "columns path and group"),
        ("path,group\na.jpg,day", dataclasses.replace(PAIRS, images=ENCODED), "columns person and group"),
        ("person,group\nann,day", dataclasses.replace(NAMELESS, images=ENCODED), "leave out --groups"),
    ],
)
def test_bad_tables_name_the_file_and_cause(tmp_path, text, pairs, cause):
    with pytest.raises(InputError, match=f"groups.csv.*{cause}"):
        read(tmp_path, text, pairs)


def test_spacing_does_not_split_a_group(tmp_path):
    assert read(tmp_path, "person,group\nann,day shift\nbob,day\xa0shift\ncy,day  shift").names == ["day shift"]


def test_a_person_is_found_however_spaced_and_a_path_beside_records(tmp_path):
    spaced = dataclasses.replace(PAIRS, people=[f"{person} lee" for person in PEOPLE])
    assert read(tmp_path, "person,group\nann\xa0lee,day", spaced).of_face.tolist() == [0, 0] + [-1] * 8
    mixed = dataclasses.replace(PAIRS, images=[*ENCODED[:2], *PAIRS.images[2:]])
    assert read(tmp_path, "path,group\nbob/0.jpg,day", mixed).of_face.tolist() == [-1, -1, 0] + [-1] * 7


def test_faces_that_differ_only_in_suffix_go_by_it(tmp_path):
    twins = dataclasses.replace(PAIRS, images=["/faces/ann/1.png", *PAIRS.images[1:]])
    assert read(tmp_path, "path,group\nann/1.jpg,day\nann/1.png,night", twins).of_face.tolist() == [1, 0] + [-1] * 8


def test_a_group_for_each_person_is_refused(tmp_path):
    names = [str(number) for number in range(101)]
    with pytest.raises(InputError, match="101 groups"):
        read(tmp_path, "person,group\n" + "\n".join(f"{n},{n}" for n in names), Pairs(names, names, PAIRS.indices, 5))


@given(st.sampled_from(["person,group", "path,group"]), st.lists(st.text('an/0.,;"\\ \0é', max_size=12), max_size=4))
def test_any_text_is_read_or_refused(tmp_path_factory, header, lines):
    with contextlib.suppress(InputError):
        groups = read(tmp_path_factory.getbasetemp(), "\n".join([header, *lines, "ann,a", "ann/0,a"]))
        assert groups.names[groups.of_face[0]].casefold() == "a"


def test_counts_match_a_loop(tmp_path):
    group_of = {"ann": "day", "bob": "day", "cy": "night"}
    groups = read(tmp_path, "person,group\n" + "\n".join(map(",".join, group_of.items())))
    scores = np.random.default_rng(0).normal(0.3 * PAIRS.same)
    threshold = shared_threshold(scores[~PAIRS.same], 0.25)
    expected = {}
    for (first, second), cosine in zip(PAIRS.indices, scores, strict=True):
        sides = {group_of.get(PEOPLE[first]), group_of.get(PEOPLE[second])}
        name = "No group given" if None in sides else "Across groups" if len(sides) > 1 else sides.pop()
        genuine = PEOPLE[first] == PEOPLE[second]
        for row in (name, "All pairs"):
            expected.setdefault((row, genuine), []).append(cosine <= threshold if genuine else cosine > threshold)

    found = {
        (row.name, genuine): (errors.count, errors.pairs)
        for row in group_rates(scores, PAIRS, groups, threshold)
        for genuine, errors in ((True, row.false_rejects), (False, row.false_accepts))
        if errors
    }
    assert found == {key: (sum(wrong), len(wrong)) for key, wrong in expected.items()}
    assert found["All pairs", False] == (10, 40)
    assert shared_threshold(np.array([0.1, 0.4]), 0.01) == 0.4
