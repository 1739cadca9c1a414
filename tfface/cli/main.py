"""The `tfface` command."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

import tfface
from tfface.cli.commands import COMMANDS
from tfface.cli.flags import describe, parse
from tfface.core.errors import InputError, MissingExtraError, is_out_of_memory
from tfface.core.threads import share_cores_for_augmenter
from tfface.workflows.keywords import REQUIRED, Paths, UsageError

_HELP = ("--help", "-h")


class _BesideBars(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tfface.core.progress import write_beside_bars

        write_beside_bars(self.format(record))


def _run(name: str, arguments: Sequence[str]) -> str:
    command = COMMANDS[name]
    workflow = getattr(tfface, command.workflow)
    keywords = {key: keyword for key, keyword in workflow.interface.keywords.items() if key not in command.positional}
    required = [f"--{key}=PATH" for key, keyword in keywords.items() if keyword.default is REQUIRED]
    usage = " ".join(["Usage: tfface", name, *required, "[--flag=value ...]", *map(str.upper, command.positional)])
    given, words = parse(keywords, [argument for argument in arguments if argument not in _HELP])
    if set(_HELP) & set(arguments):
        return f"{usage}\n\n{describe(workflow, keywords, given)}"
    if name == "train augmenter":
        share_cores_for_augmenter()
    try:
        if any(workflow.interface.keywords[key].kind == Paths for key in command.positional):
            if not words:
                raise UsageError("give at least one file or folder")
            return command.show(workflow(words, **given), given)
        if len(words) != len(command.positional):
            wanted = len(command.positional) or "no"
            raise UsageError(f"expected {wanted} arguments besides flags; got {' '.join(words) or 'none'}")
        return command.show(workflow(*words, **given), given)
    except UsageError as error:
        raise InputError(f"{error}\n{usage}") from error


def _dispatch(arguments: Sequence[str]) -> str:
    for name in COMMANDS:
        if list(arguments[: len(name.split())]) == name.split():
            return _run(name, arguments[len(name.split()) :])
    if not arguments or {*_HELP, "help"} & set(arguments):
        rows = "".join(f"  {name:<18}{command.summary}\n" for name, command in COMMANDS.items())
        return f"Usage: tfface COMMAND [--flag=value ...]\n\n{rows}\n`tfface COMMAND --help` lists its flags."
    if list(arguments) == ["--version"]:
        return f"tfface {tfface.__version__}"
    related = [name for name in COMMANDS if name.split()[0] == arguments[0]] or COMMANDS
    raise InputError(f"unknown command {' '.join(arguments[:2])!r}; choose from: {', '.join(related)}")


class _Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.status = 128 + number


@contextlib.contextmanager
def _stopping_tidily() -> Iterator[None]:
    """A request to end unwinds as Ctrl-C does, which removes drafts and keeps what can be resumed."""

    def stop(number: int, _frame: object) -> None:
        if not isinstance(sys.exception(), _Stopped):  # `timeout` sends it twice
            raise _Stopped(number)

    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    on_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if on_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would try again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from error


def _explain(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault of ours."""
    notes = "".join(f"; {note}" for note in getattr(error, "__notes__", ()))
    if isinstance(error, KeyboardInterrupt):
        return f"{str(error) or 'interrupted'}{notes}"
    if isinstance(error, InputError | MissingExtraError):
        # Whatever stops a file from opening is taken for damage.
        if error.__cause__ and is_out_of_memory(error.__cause__) and "is damaged" in str(error):
            return f"out of memory (opening {str(error).partition(': ')[0]}){notes}"
        return str(error)
    if is_out_of_memory(error):
        detail = str(error).strip().rpartition("\n")[2][:200]
        return f"out of memory{f' ({detail})' if detail else ''}{notes}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return None


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("tfface")
    log.handlers, log.propagate = [_BesideBars()], False
    log.setLevel(logging.INFO)
    try:
        with _stopping_tidily():
            _show(_dispatch(sys.argv[1:] if arguments is None else arguments))
        return 0
    except BrokenPipeError:  # as in `tfface ... | head`
        return 141
    except (Exception, KeyboardInterrupt) as error:
        if (message := _explain(error)) is None:
            raise
        status = getattr(error, "status", 130) if isinstance(error, KeyboardInterrupt) else 2
    # Only now, as the error held the memory that ran out, and any unfinished bar.
    print(f"tfface: {message}", file=sys.stderr)
    return status
