"""What the machine has, whatever the libraries make of it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

_CPU_FEATURES = Path("/proc/cpuinfo")


def cpu_has_bf16() -> bool:
    """Only Linux tells, and only x86's instructions are known to pay. oneDNN's own cap on them counts too."""
    if not re.search("^ALL$|^DEFAULT$|P16|BF16|AMX|AVX10", os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()):
        return False
    return _CPU_FEATURES.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", _CPU_FEATURES.read_text()))


def nvidia_gpus() -> list[str]:
    """The names of those that the driver sees, unless the user hides them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (program := shutil.which("nvidia-smi")):
        return []
    asked = subprocess.run([program, "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if asked.returncode else asked.stdout.splitlines()
