import collections
import contextlib
import io
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfface import InputError
from tfface.core import pickles
from tfface.core.pickles import read_pickle

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5) | st.binary()
PLAIN = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


def read(data, allowed=()):
    return read_pickle(io.BytesIO(data), "x.pkl", allowed)


@given(PLAIN, st.integers(3, 5))
def test_plain_data_comes_back_as_it_was(value, protocol):
    stream = io.BytesIO(pickle.dumps([value, value], protocol) + b"rest")
    assert read_pickle(stream, "x.pkl") == [value, value]
    assert stream.read() == b"rest"


@pytest.mark.parametrize("protocol", range(6))
def test_a_foreign_name_is_refused_and_not_run(protocol, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    data = pickle.dumps([Toucher()], protocol)
    with pytest.raises(InputError, match=r"x\.pkl: its pickle names '_?io\.open', which is not allowed"):
        read(data)
    (call,) = read(data, {"io.open", "_io.open"})
    assert call.arguments == (str(tmp_path / "ran"), "w")
    assert not (tmp_path / "ran").exists()


def test_an_ordered_dict_is_a_dict_whatever_its_attributes():
    state = collections.OrderedDict([("b", 1), (7, 2)])
    state._metadata = {"version": 1}
    assert read(pickle.dumps(state, 2), {"collections.OrderedDict"}) == {"b": 1, "7": 2}


def test_the_number_of_parts_is_limited(monkeypatch):
    monkeypatch.setattr(pickles, "MAX_STEPS", 100)
    assert read(pickle.dumps([0] * 90)) == [0] * 90
    with pytest.raises(InputError, match="more than the 100 parts"):
        read(pickle.dumps([0] * 100))


PIECES = [b"(", b")", b"]", b"}", b"N", b"K\1", b"\x8c\1a", b"ca\nb\n", b"h\0", b"\x94", b"\x85", b"\x86", b"\x93"]
PIECES += [b"\x96" + bytes(8), *(bytes([code]) for code in b"aesutlRbQ")]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3)))
def test_any_program_is_read_or_refused_cleanly(pieces):
    with contextlib.suppress(InputError):
        read(b"".join(pieces) + b".", {"a.b", "a.a"})
