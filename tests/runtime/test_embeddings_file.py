import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfface import InputError
from tfface.runtime.embeddings import Embeddings


@given(st.data(), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_refused_or_reads_the_same(tmp_path_factory, data, noise, cut):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    np.savez(path, paths=["a", "b"], embeddings=np.eye(2))
    whole = path.read_bytes()
    start = data.draw(st.integers(0, len(whole)))
    path.write_bytes(whole[:start] + noise + (b"" if cut else whole[start + len(noise) :]))
    try:
        stored = Embeddings.load(path)
    except InputError as error:
        assert str(error).startswith(str(path))  # noqa: PT017
    else:
        assert (stored.paths, stored.embeddings.tolist()) == (["a", "b"], [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("shape", "zeros", "cause"),
    [((10**12, 512), 0, "is not an .npz"), ((10**12, 0), 0, "hold nothing"), ((2**17, 512), 2**28, "claims to unpack")],
)
def test_a_huge_claimed_size_is_refused(shape, zeros, cause, tmp_path):
    np.savez(tmp_path / "huge.npz", paths=["a"])
    with (
        zipfile.ZipFile(tmp_path / "huge.npz", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("embeddings.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.write(bytes(zeros))
    with pytest.raises(InputError, match=cause):
        Embeddings.load(tmp_path / "huge.npz")
