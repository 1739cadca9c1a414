import collections
import contextlib
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_files import Storage, View, save_legacy, save_safetensors, save_zip

from tfface import InputError
from tfface.importers import state_dicts
from tfface.importers.state_dicts import read_tensors

SAVERS = [save_zip, save_legacy, save_safetensors]
VALUES = np.arange(24, dtype=np.float32)
STATE = collections.OrderedDict(
    single=VALUES.reshape(2, 3, 4) / 7,
    half=np.array([0.5, -3], np.float16),
    brain=np.array([0x3F80, 0xC020], np.uint16),
    count=np.array(7),
    none=np.zeros((0, 2), np.float32),
)


@pytest.mark.parametrize("save", SAVERS)
def test_every_layout_and_type(save, tmp_path):
    tensors = read_tensors(save(STATE, tmp_path / "any.name"))
    np.testing.assert_equal(tensors, {**STATE, "brain": np.array([1, -2.5])})


@pytest.mark.parametrize("save", SAVERS[:2])
def test_views_of_one_storage_in_a_nested_checkpoint(save, tmp_path):
    shared = Storage(VALUES)
    views = {"turned": View(shared, 0, (6, 4), (1, 6)), "odd": View(shared, 1, (12,), (2,))}
    views["repeated"] = View(shared, 23, (2, 2), (0, 0))
    checkpoint = {"epoch": 3, "best": np.float64(0.9), "milestones": collections.Counter([2]), "net": {0: views}}
    checkpoint["itself"] = checkpoint
    expected = {"turned": VALUES.reshape(4, 6).T, "odd": VALUES[1::2], "repeated": np.full((2, 2), 23)}
    tensors = read_tensors(save(checkpoint, tmp_path / "w.pt"))
    np.testing.assert_equal(tensors, {f"net.0.{name}": values for name, values in expected.items()})


def test_only_the_chosen_tensors_are_read(tmp_path):
    path = save_zip({"a": VALUES, "huge": View(Storage(VALUES, 2**40), 0, (2**40,), (1,))}, tmp_path / "w.pt")
    assert list(read_tensors(path, lambda names: names[:1])) == ["a"]


@pytest.mark.parametrize("save", SAVERS[:2])
@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (View(Storage(VALUES), 1, (24,), (1,)), "w reaches past its data"),
        (View(Storage(VALUES), 0, (17,), (2**59,)), "w reaches past its data"),
        (View(Storage(VALUES), 23, (2,), (-1,)), "w has an impossible shape"),
        (View(Storage(VALUES), 0, (2**20, 2**20), (0, 0)), "w claims 1,099,511,627,776 values"),
        (View(Storage(VALUES, 25), 0, (25,), (1,)), "ends before its tensors do"),
        (collections.ChainMap(), r"names 'collections\.ChainMap'.* Save the backbone's state_dict"),
    ],
)
def test_bad_tensors_name_the_file_and_cause(save, tensor, message, tmp_path):
    with pytest.raises(InputError, match=rf"w\.pt: .*{message}"):
        read_tensors(save({"w": tensor}, tmp_path / "w.pt"))


@pytest.mark.parametrize("save", SAVERS)
def test_the_size_limit_counts_only_the_chosen_tensors(save, tmp_path, monkeypatch):
    monkeypatch.setattr(state_dicts, "MAX_BYTES", 100)
    path = save({"a": VALUES, "b": VALUES + 1}, tmp_path / "w.pt")
    np.testing.assert_equal(read_tensors(path, lambda names: ["b"]), {"b": VALUES + 1})
    with pytest.raises(InputError, match="claim 192 bytes; at most 100"):
        read_tensors(path)


def test_a_type_that_numpy_lacks_is_named(tmp_path):
    with pytest.raises(InputError, match="w has the unknown type F8_E4M3"):
        read_tensors(save_safetensors({"w": VALUES}, tmp_path / "w.pt", dtype="F8_E4M3", shape=[96]))


def test_other_files_are_told_apart(tmp_path):
    path = tmp_path / "w.pt"
    for data, message in [(b"", "is empty"), (b"version https", "is neither"), (b"\x80\2].", "did not write")]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=message):
            read_tensors(path)
    with pytest.raises(InputError, match="it is compressed"):
        read_tensors(save_zip(STATE, path, zipfile.ZIP_DEFLATED))
    path.write_bytes(save_zip(STATE, path).read_bytes().replace(STATE["half"].tobytes(), b"1234"))
    with pytest.raises(InputError, match="Bad CRC"):
        read_tensors(path)


@pytest.mark.parametrize("save", SAVERS)
def test_a_file_cut_anywhere_is_refused(save, tmp_path):
    data = save(STATE, tmp_path / "w.pt").read_bytes()
    for end in range(len(data)):
        (tmp_path / "w.pt").write_bytes(data[:end])
        with pytest.raises(InputError, match=r"w\.pt: is "):
            read_tensors(tmp_path / "w.pt")


@settings(max_examples=300)
@given(st.sampled_from(SAVERS), st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4))
def test_an_edited_file_is_read_or_refused_cleanly(tmp_path_factory, save, where, length, insert):
    path = save(STATE, tmp_path_factory.getbasetemp() / "w.pt")
    data = path.read_bytes()
    start = int(where * len(data))
    path.write_bytes(data[:start] + insert + data[start + length :])
    with contextlib.suppress(InputError):
        assert sum(tensor.copy().size for tensor in read_tensors(path).values()) < 1000


@given(st.integers(-1, 25), st.lists(st.tuples(st.integers(0, 5), st.integers(-1, 9)), max_size=3))
def test_a_view_is_read_exactly_if_it_lies_within_its_storage(tmp_path_factory, offset, axes):
    shape, strides = (tuple(axis[part] for axis in axes) for part in (0, 1))
    path = save_zip({"w": View(Storage(VALUES), offset, shape, strides)}, tmp_path_factory.getbasetemp() / "v.pt")
    places = [offset + np.dot(index, strides) for index in np.ndindex(shape)]
    if min((offset, *strides)) >= 0 and all(place < len(VALUES) for place in places):
        assert read_tensors(path)["w"].ravel().tolist() == places
    else:
        with pytest.raises(InputError):
            read_tensors(path)
