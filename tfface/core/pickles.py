"""Reads a pickle as data. Nothing that it names is imported or called.

A `pickle.Unpickler` with a strict `find_class` runs no foreign code either, but cannot promise to end,
or to stay within bounds of memory, as these need no class and pass no hook. On Python 3.11, seven bytes
make it fill a gigabyte for its memo, a deeply nested tuple as a key crashes the interpreter, and a key
of 300 bytes that doubles at each level is hashed for ever. Here steps and values are limited, and a key
is a short text or a whole number.
"""

import codecs
import pickletools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import IO, Any

from tfface.core.errors import InputError

MAX_STEPS = 2_000_000
MAX_VALUE_BYTES = 64 * 2**20
#: What NumPy's arrays and scalars are pickled with, in NumPy 1 and 2 and in every protocol.
NUMPY_NAMES = frozenset(
    {"numpy.dtype", "numpy.ndarray", "_codecs.encode"}
    | {
        f"numpy.{core}.{maker}"
        for core in ("core", "_core")
        for maker in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
    }
)

_MAX_NAME = 1000
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)


class ForeignNameError(InputError):
    """A pickle names a class or function that its kind of file does not need."""


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """A call that the pickle asked for or, with no `arguments`, a mere mention of the name."""

    name: str
    arguments: tuple[Any, ...] | None = None
    state: Any = None


class _Bounded:
    """A file's `read` sets aside as much memory as it is asked for, whatever the file holds."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        if size > MAX_VALUE_BYTES:
            raise ValueError(f"it claims a value of {size:,} bytes")
        data = self._stream.read(size)
        if len(data) < size:
            raise ValueError("it ends too soon")
        return data

    def readline(self) -> bytes:
        return self._stream.readline(MAX_VALUE_BYTES)


def _short_text(value: object) -> str:
    value = value.name if isinstance(value, Call) and value.arguments is None else value
    if not (isinstance(value, str | int) and len(text := str(value)) <= _MAX_NAME):
        raise ValueError("a key or name is not a short text or a whole number")
    return text


class _Machine:
    """Pickle's stack machine, for the opcodes that plain data needs."""

    def __init__(self, source: object, allowed: Collection[str], resolve: Callable[[Any], Any] | None) -> None:
        self._source, self._allowed, self._resolve = source, allowed, resolve
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items

    def _set_items(self, items: list[Any]) -> None:
        self.stack[-1].update(zip(map(_short_text, items[::2]), items[1::2], strict=True))

    def _mention(self, *parts: object) -> Call:
        name = ".".join(map(_short_text, parts))
        if name not in self._allowed:
            raise ForeignNameError(
                f"{self._source}: its pickle names {name[:100]!r}, which is not allowed and was not run"
            )
        return Call(name)

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case _ if opcode in _LITERALS:
                self.stack.append(argument)
            case _ if opcode in _CONSTANTS:
                self.stack.append(_CONSTANTS[opcode])
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                if not 0 <= argument <= MAX_STEPS:
                    raise ValueError("it claims more values than it has")
                self._memo[argument] = self.stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                self.stack.append(self._memo[argument])
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self.stack.append(tuple(self._pop(int(opcode[-1]))))
            case "TUPLE" | "LIST":
                items = self._pop_to_mark()
                self.stack.append(tuple(items) if opcode == "TUPLE" else items)
            case "EMPTY_LIST":
                self.stack.append([])
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                self.stack[-1].extend(items)
            case "EMPTY_DICT":
                self.stack.append({})
            case "SETITEM" | "SETITEMS":
                self._set_items(self._pop(2) if opcode == "SETITEM" else self._pop_to_mark())
            case "GLOBAL":
                self.stack.append(self._mention(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                self.stack.append(self._mention(*self._pop(2)))
            case "REDUCE":
                function, arguments = self._pop(2)
                if not isinstance(arguments, tuple):
                    raise TypeError
                is_dict = function.name == "collections.OrderedDict" and arguments == ()
                self.stack.append({} if is_dict else Call(function.name, arguments))
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Call):
                    self.stack[-1].state = state
            case "BINPERSID" if self._resolve:
                self.stack.append(self._resolve(self.stack.pop()))
            case "PROTO" | "FRAME":
                pass
            case _:
                raise ValueError(f"it uses {opcode}, which plain data does not need")


def read_pickle(
    stream: IO[bytes], source: object, allowed: Collection[str] = (), resolve: Callable[[Any], Any] | None = None
) -> Any:
    """Reads one pickle, and leaves `stream` just after it.

    It returns numbers, text, bytes, tuples, lists, dicts with their keys as text, and a `Call` for
    whatever involves one of the `allowed` names. Python 2's byte strings come back as Latin-1 text.
    `resolve` gives the value for a persistent id, which stands for something stored outside the pickle.
    Parts may be shared or hold themselves, so match the result against a pattern, and never print it.
    """
    machine, bounded = _Machine(source, allowed, resolve), _Bounded(stream)
    try:
        for _ in range(MAX_STEPS):
            opcode = _OPCODES.get(bounded.read(1))
            if opcode is None:
                raise ValueError("it has bytes that no pickle has")
            if opcode.name == "STOP":
                return machine.stack.pop()
            if opcode.name == "STRING":  # pickletools would take only ASCII
                machine.step(opcode.name, codecs.decode(bounded.readline()[1:-2], "unicode_escape"))
            else:
                machine.step(opcode.name, opcode.arg and opcode.arg.reader(bounded))  # type: ignore[arg-type]
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        cause = str(error)[:100] if isinstance(error, ValueError) else "its parts do not fit together"
        raise InputError(f"{source}: is cut off, damaged, or another kind of file ({cause})") from error
    raise InputError(f"{source}: its pickle has more than the {MAX_STEPS:,} parts that one may have")
