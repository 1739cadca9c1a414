import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfface import InputError
from tfface.core.images import write_image
from tfface.core.options import ViewOptions
from tfface.data.batches.views import ViewBatches
from tfface.data.sources.views import load_views

CLEAN = "path,identity,view,split\n"
CLEAN += "in/a.png,Zoë,-30,train\nin/b.png,Zoë,5,train\nin/c.png,Bo,100,train\nin/d.png,Cy,5,test\n"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("manifests")
    for shade, name in enumerate("abcd"):
        write_image(root / f"in/{name}.png", np.full((8, 8, 3), shade, np.uint8))
    return root


def load(root, text):
    (root / "manifest.csv").write_bytes(text.encode())
    return load_views(root, 56)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("in/", "in\\"),
        "My heads;;;\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;;;\n"),
        CLEAN.replace(",", "\t").replace("path", "Path").replace("train", "TRAIN"),
        CLEAN.replace(",", ", ").replace("Bo", '"Bo"').replace("ë,", "e\u0308,", 1),
        CLEAN.replace("Cy,5", "Cy,+05.0").replace("100", "1E+02").replace("-30", "\N{MINUS SIGN}30"),
        "\n".join("x," + ",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_manifest_as_people_save_it(text, root):
    training, test = load(root, text)
    pixels, identities, views = training.read_all()
    assert (training.view_names, training.images.people, test.images.people) == (
        ("-30", "5", "100"),
        ["Bo", "Zoë"],
        ["Cy"],
    )
    assert (pixels[:, 0, 0, 0].tolist(), identities.tolist(), views.tolist()) == ([0, 1, 2], [1, 1, 0], [0, 1, 2])
    assert (pixels.shape[1:], test.views.tolist()) == ((56, 56, 3), [1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("view,", "pose,", "no header line with the columns path, identity, view"),
        ("Bo,100", "Bo,", "line 4: has no view"),
        ("Bo,100", "Bo,22,5", "line 4: has 5 cells under 4 columns"),
        ("Bo,100", "Bo,n/a", "all numbers or all words; these are no numbers: n/a"),
        ("c.png", "x.png", "line 4: no such image: in/x.png"),
        (",test", ",dev", "line 5: split must be train or test"),
        ("Cy", "Bo", "in both splits: Bo"),
    ],
)
def test_a_bad_manifest_names_the_cause(old, new, message, root):
    with pytest.raises(InputError, match=message):
        load(root, CLEAN.replace(old, new))


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text('05-.\t\n ,;"\0a/', max_size=6))
def test_an_edited_manifest_is_read_or_refused_cleanly(root, start, length, insert):
    with contextlib.suppress(InputError):
        training, test = load(root, CLEAN[:start] + insert + CLEAN[start + length :])
        assert not set(training.images.people) & set(test.images.people)


def test_compcars_is_cut_to_its_boxes_and_split_by_model(tmp_path):
    photo = np.zeros((60, 100, 3), np.uint8)
    photo[20:40, 10:66] = 200
    for model, (name, view) in itertools.product(range(10), {"a": 1, "b": 4, "c": -1}.items()):
        write_image(tmp_path / f"image/7/{model}/2010/{name}.png", photo)
        (tmp_path / f"label/7/{model}/2010").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"label/7/{model}/2010/{name}.txt").write_bytes(b"%d\r\n1\r\n11 21 66 40\r\n" % view)
    training, test = load_views(tmp_path, 56)
    assert (training.view_names, len(training.images), len(test.images)) == (("front", "front-side"), 16, 4)
    assert sorted(training.images.people + test.images.people) == [f"7/{model}" for model in range(10)]
    np.testing.assert_array_equal(training.images.read(0)[0], photo[2:58, 10:66])

    (tmp_path / "label/7/3/2010/a.txt").write_text("6\n1\n1 1 2 2")
    with pytest.raises(InputError, match=r"3/2010/a\.txt: expected a view from 1 to 5"):
        load_views(tmp_path, 56)


def test_multipie_cameras_become_yaws(tmp_path):
    for subject, camera in itertools.product(("001", "200", "201"), ("09_0", "05_1", "04_1", "20_0", "11_0")):
        name = f"session01/multiview/{subject}/01/{camera}/{subject}_01_01_{camera.replace('_', '')}_07.png"
        write_image(tmp_path / name, np.zeros((8, 8, 3), np.uint8))
    training, test = load_views(tmp_path, 96)
    assert (training.images.people, test.images.people) == (["001", "200"], ["201"])
    yaws = {
        path.split("_")[-2]: test.view_names[view] for path, view in zip(test.images.paths, test.views, strict=True)
    }
    assert yaws == {"090": "-60", "051": "0", "041": "30", "200": "60"}


def test_a_pair_is_the_same_identity_in_the_wanted_view(root):
    training, _ = load(root, CLEAN)
    batch = ViewBatches(training, ViewOptions(batch_size=90, paired_weight=1), 0, 1)(0, 0)
    shade_of = {(1, 0): 0, (1, 1): 1, (0, 2): 2}
    wanted = list(zip(batch["identities"].tolist(), batch["wanted_views"].tolist(), strict=True))
    assert len(set(wanted)) == 6
    assert [shade_of.get(key) for key in wanted] == [
        pair[0, 0, 0] if present else None for pair, present in zip(batch["pairs"], batch["has_pair"], strict=True)
    ]


def test_an_image_and_its_pair_are_varied_alike(turned):
    training, _ = load_views(turned, 56)
    one_shot = training.subset([i for i, path in enumerate(training.images.paths) if "/0_" in path])
    plain, varied = (
        ViewBatches(one_shot, ViewOptions(batch_size=30, paired_weight=1, variation=amount), 0, 1)(0, 0)
        for amount in (0, 0.3)
    )
    own_view = varied["views"] == varied["wanted_views"]
    assert own_view.any()
    np.testing.assert_array_equal(varied["images"][own_view], varied["pairs"][own_view])
    assert np.abs(varied["images"].astype(int) - plain["images"]).mean(axis=(1, 2, 3)).min() > 2
