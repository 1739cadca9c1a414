"""The `tfface` command."""

import importlib
import logging
import sys
from collections.abc import Sequence

from tfface.core import __version__
from tfface.core.errors import InputError, MissingExtraError

# Words: (module, function, summary). A module is imported only when its command runs.
COMMANDS = {
    "pipeline": ("pipeline", "main", "train both networks, export and evaluate"),
    "align": ("align", "main", "find the faces in photos, and write aligned crops"),
    "import": ("import_weights", "main", "turn InsightFace's PyTorch weights into a run"),
    "train augmenter": ("train", "augmenter", "learn the styles of unlabeled faces"),
    "train embedder": ("train", "embedder", "train a face embedder"),
    "train views": ("train", "views", "train a generator of new views"),
    "generate": ("generate", "main", "write faces in new styles or views"),
    "evaluate pairs": ("evaluate", "pairs", "verification accuracy, TAR at FAR and ROC"),
    "evaluate ijb": ("evaluate_ijb", "main", "the IJB-B, IJB-C and IJB-S protocols"),
    "evaluate gallery": ("evaluate_gallery", "main", "identify a folder of probes among a gallery"),
    "evaluate views": ("evaluate_views", "main", "identity, view and few-shot accuracy of generated views"),
    "report": ("report", "main", "one HTML page on a run, or on models side by side"),
    "export": ("export", "main", "write a run as a checked file for devices"),
    "embed": ("embed", "main", "embed a folder of faces"),
    "compare": ("compare", "main", "compare two faces"),
}


class _BesideBars(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stderr)


def _usage() -> str:
    rows = "".join(f"  {words:<18}{summary}\n" for words, (_, _, summary) in COMMANDS.items())
    return f"Usage: tfface COMMAND [--flag=value ...]\n\n{rows}\n`tfface COMMAND --help` lists its flags."


def _dispatch(arguments: Sequence[str]) -> None:
    for name, (module, function, _) in COMMANDS.items():
        words = name.split()
        if list(arguments[: len(words)]) == words:
            getattr(importlib.import_module(f"tfface.cli.{module}"), function)(arguments[len(words) :])
            return
    if not arguments or {"--help", "-h", "help"} & set(arguments):
        print(_usage())
    elif list(arguments) == ["--version"]:
        print(f"tfface {__version__}")
    else:
        related = [name for name in COMMANDS if name.split()[0] == arguments[0]] or COMMANDS
        raise InputError(f"unknown command {' '.join(arguments[:2])!r}; choose from: {', '.join(related)}")


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("tfface")
    log.handlers, log.propagate = [_BesideBars()], False
    log.setLevel(logging.INFO)
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except (InputError, MissingExtraError) as error:
        print(f"tfface: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `tfface ... | head`
        return 141
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"tfface: {cause}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
