"""Files whose names a command chooses, in a folder that the user chose. It replaces only those that it wrote."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfface.core.errors import InputError, first_few
from tfface.core.files import check_version, write_json, writing

FORMAT_VERSION = 1
RECORD = ".tfface-written.json"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Outputs:
    """Making one checks that `command` may write all of `names`, so make it before the work.

    Releases up to 0.3.0 kept no record. `is_early_output` tells their files by their content.
    """

    def __init__(
        self,
        folder: Path,
        command: str,
        names: Sequence[str],
        is_early_output: Callable[[Path], bool] = lambda _: False,
        flag: str = "--out",
    ) -> None:
        self._flag = flag
        self._folder, self._command, self._names, self._is_early_output = folder, command, names, is_early_output
        self._record = folder / RECORD
        self._check()

    def _read_record(self) -> dict[str, set[str]]:
        """For each command, the digests of what it has written here."""
        if not self._record.exists():
            return {}
        try:
            stored = json.loads(self._record.read_bytes())
            check_version(self._record, stored["format_version"], FORMAT_VERSION)
            return {command: set(digests) for command, digests in stored["written"].items()}
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._record}: is damaged ({error}); delete it, or choose another {self._flag}"
            ) from error

    def _check(self) -> list[Path]:
        """Returns those of the files that are there."""
        record = self._read_record()
        present = [path for name in self._names if (path := self._folder / name).exists() or path.is_symlink()]

        def is_own(path: Path) -> bool:
            if not path.is_file():
                return False
            digest = _digest(path)
            writers = [command for command, digests in record.items() if digest in digests]
            return self._command in writers if writers or self._command in record else self._is_early_output(path)

        if foreign := [path for path in present if not is_own(path)]:
            raise InputError(
                f"{first_few(foreign)}: would be replaced, and `tfface {self._command}` did not write that; "
                f"move it, or choose another {self._flag}"
            )
        return present

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a hidden folder to write the files in. If the block succeeds, they replace any of `names`."""
        with writing(self._folder / "*"), tempfile.TemporaryDirectory(prefix=".draft-", dir=self._folder) as drafts:
            yield Path(drafts)
            earlier = self._check()
            new = {self._folder / path.relative_to(drafts): path for path in Path(drafts).rglob("*") if path.is_file()}
            # Old and new are recorded before any moves, so that a crash leaves no file of ours unknown.
            record = self._read_record()
            record.setdefault(self._command, set()).update(map(_digest, (*earlier, *new.values())))
            written = {command: sorted(digests) for command, digests in record.items()}
            write_json(self._record, {"format_version": FORMAT_VERSION, "written": written})
            for path, draft in new.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
            for stale in set(earlier) - new.keys():
                stale.unlink()
