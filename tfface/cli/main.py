"""The `tfface` command."""

import logging
import sys
from collections.abc import Sequence

import tfface
from tfface.cli.commands import COMMANDS
from tfface.cli.flags import describe, parse
from tfface.core.errors import InputError, MissingExtraError
from tfface.core.threads import share_cores_for_augmenter
from tfface.workflows.keywords import REQUIRED, UsageError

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


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("tfface")
    log.handlers, log.propagate = [_BesideBars()], False
    log.setLevel(logging.INFO)
    try:
        print(_dispatch(sys.argv[1:] if arguments is None else arguments))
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
