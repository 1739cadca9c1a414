"""Files that claim more than any machine has, each through its command under a memory cap."""

import pickle
import struct
import sys

import numpy as np
import pytest
from torch_files import Storage, View, save_legacy, save_safetensors, save_zip

from support import run_python

CAPPED = """
import resource, sys
from pathlib import Path
import tfface.workflows.evaluate_pairs, tfface.workflows.import_weights
from tfface.cli.main import main
cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    if path.endswith(".bin"):
        print(main(["evaluate", "pairs", "--model=none", f"--pairs={path}"]))
    else:
        print(main(["import", f"--weights={path}", f"--out={path}.run"]))
"""
NAME, VALUES = "layer1.0.prelu.weight", np.zeros(4, np.float32)


def write_hostile_files(folder):
    """Returns each file with the cause that its message must give."""
    image = bytes(2**20)
    nested = b"[" * 100_000
    claims = {
        "value.bin": (b"\x80\4\x8e" + struct.pack("<Q", 2**50), "claims a value of 1,125,899,906,842,624 bytes"),
        "array.bin": (b"\x80\5\x96" + struct.pack("<Q", 2**33), "claims a value"),
        "memo.bin": (b"\x80\2Nr\xff\xff\xff\x7f.", "claims more values than it has"),
        "deep.bin": (b"\x80\2})" + b"\x85" * 300_000 + b"Ns.", "a key or name is not a short text"),
        "doubling.bin": (b"\x80\2})" + b"q\0h\0\x86" * 99 + b"Ns.", "a key or name is not a short text"),
        "repeats.bin": (pickle.dumps(([bytearray(image)] * 20_000, [True] * 10_000)), "needs pairs of one person"),
        "foreign.bin": (pickle.dumps(np.zeros), "names 'numpy.zeros'"),
        "header.pt": (struct.pack("<Q", 2**60) + b"{}", "header too large"),
        "nested.pt": (struct.pack("<Q", len(nested) + 5) + b'{"a":' + nested, "invalid JSON"),
    }
    causes = {}
    for name, (data, cause) in claims.items():
        (folder / name).write_bytes(data)
        causes[folder / name] = cause
    huge = {NAME: View(Storage(VALUES, 2**27), 0, (2**27,), (1,))}
    return causes | {
        save_zip(huge, folder / "zip.pt"): "its tensors claim 536,870,912 bytes",
        save_legacy(huge, folder / "legacy.pt"): "ends before its tensors do",
        save_zip({NAME: View(Storage(VALUES), 0, (2**40,), (0,))}, folder / "wide.pt"): "claims 1,099,511,627,776",
        save_safetensors({NAME: VALUES}, folder / "shape.pt", shape=[2**40]): "invalid shape",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")
def test_each_gets_an_error_with_the_file_and_the_cause(tmp_path):
    causes = write_hostile_files(tmp_path)
    result = run_python(CAPPED, *causes, timeout=120)
    assert result.stdout == "2\n" * len(causes), result.stderr
    for line, (path, cause) in zip(result.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"tfface: {path}: ")
        assert cause in line
    assert not list(tmp_path.glob("*.run"))
