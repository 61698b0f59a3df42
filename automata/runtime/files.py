"""Size-limited file reading, and atomic file writing."""

import codecs
import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.overwrite_guard import record_input, record_output

type FilePath = str | os.PathLike[str]

#: The path that denotes standard input.
STANDARD_STREAM = "-"

_BLOCK_BYTES = 1 << 20
# The copies of a small block stay in the cache and reuse heap memory. Blocks grow in proportion to
# the bytes read, which bounds the cost of joining a long line.
_FIRST_TEXT_BLOCK_BYTES = 1 << 16
_BLOCK_GROWTH_DIVISOR = 32
_EXPANSION_CHECK_MIN_BYTES = 1 << 26
_GZIP_MAGIC = b"\x1f\x8b"


def to_path(path: object) -> Path:
    """Return `path` as a `Path` with ``~`` expanded. Raise `AutomataError` if it is not a path."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not str(path):
        raise AutomataError(f"expected the path of a file, not {truncate_repr(path)}")
    return Path(os.path.expanduser(os.fsdecode(path)))


def get_display_name(path: FilePath) -> str:
    """Return the name of `path` for use in messages."""
    return "standard input" if path == STANDARD_STREAM else str(to_path(path))


def get_extension(path: FilePath) -> str:
    """Return the lower-case extension that determines the file format, ignoring ``.gz``."""
    return Path(to_path(path).name.lower().removesuffix(".gz")).suffix


def read_blocks(
    path: FilePath, max_bytes: int, min_block_bytes: int = _BLOCK_BYTES
) -> Iterator[bytes]:
    """Yield a file's bytes, decompressed if it is gzip. Raise `LimitError` above `max_bytes`."""
    name = get_display_name(path)
    try:
        with ExitStack() as stack:
            if path == STANDARD_STREAM:
                raw_stream, stored_bytes = sys.stdin.buffer, 0
            else:
                raw_stream = stack.enter_context(to_path(path).open("rb"))
                stored_bytes = os.fstat(raw_stream.fileno()).st_size
            record_input(raw_stream, name)
            stream: IO[bytes] | gzip.GzipFile = raw_stream
            if isinstance(raw_stream, io.BufferedReader) and raw_stream.peek(2).startswith(
                _GZIP_MAGIC
            ):
                stream = stack.enter_context(gzip.GzipFile(fileobj=raw_stream))
            total_bytes = 0
            while block := stream.read(
                min(max(min_block_bytes, total_bytes // _BLOCK_GROWTH_DIVISOR), _BLOCK_BYTES)
            ):
                total_bytes += len(block)
                require_size_fits(name, stored_bytes, total_bytes, max_bytes)
                yield block
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise AutomataError(f"{name}: the gzip file is damaged or truncated ({error})") from None
    except OSError as error:
        raise AutomataError(f"cannot read {name}: {error.strerror or error}") from None


def require_size_fits(name: str, stored_bytes: int, expanded_bytes: int, max_bytes: int) -> None:
    """Raise `LimitError` if a file exceeds `max_bytes` or the maximum compression ratio.

    `stored_bytes` is the size on disk, or 0 if unknown. `expanded_bytes` is the decompressed size.
    """
    if max(stored_bytes, expanded_bytes) > max_bytes:
        raise LimitError(f"{name} is over the limit of {max_bytes:,} bytes, after decompression")
    if stored_bytes and expanded_bytes > max(
        _EXPANSION_CHECK_MIN_BYTES, stored_bytes * limits.MAX_EXPANSION
    ):
        raise LimitError(
            f"{name} expands to more than {limits.MAX_EXPANSION} times its size, which is over the "
            f"limit; if it is genuine, decompress it first"
        )


def read_text(path: FilePath, max_bytes: int, encoding: str | None = None) -> Iterator[str]:
    """Yield a file's text in chunks, without a byte-order mark and with ``\\n`` line endings."""
    try:
        "".encode(encoding := encoding or "utf-8")
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(encoding)(), translate=True
        )
    except LookupError, TypeError, ValueError:
        raise AutomataError(f"unknown encoding {truncate_repr(encoding)}") from None
    hint = "save it as UTF-8, or name its encoding, such as cp1252 or utf-16"
    line_number = 1
    byte_order_mark = "\ufeff"
    blocks = read_blocks(path, max_bytes, _FIRST_TEXT_BLOCK_BYTES)
    while True:
        block = next(blocks, b"")
        try:
            text = decoder.decode(block, final=not block).removeprefix(byte_order_mark)
        except UnicodeError as error:
            line_number += block.count(b"\n", 0, getattr(error, "start", 0))
            raise make_line_error(
                path, line_number, f"this is not {encoding} text; {hint}"
            ) from None
        if "\0" in text:
            line_number += text.count("\n", 0, text.index("\0"))
            raise make_line_error(path, line_number, f"a zero byte is not {encoding} text; {hint}")
        line_number += _count_newlines(text)
        byte_order_mark = ""
        yield text
        if not block:
            return


def _count_newlines(text: str) -> int:
    # NumPy's comparison is vectorized, which `str.count` is not.
    if len(text) < _FIRST_TEXT_BLOCK_BYTES // 4 or not text.isascii():
        return text.count("\n")
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))


def read_head(chunks: Iterator[str], line_count: int) -> str:
    """Join the first `chunks`, up to more than `line_count` lines or a megabyte of text.

    Leading blank lines are not counted.
    """
    head = ""
    for chunk in chunks:
        head += chunk
        if len(head) >= _BLOCK_BYTES or _count_newlines(head.lstrip()) > line_count:
            break
    return head


def split_lines(chunks: Iterator[str], path: FilePath) -> Iterator[tuple[int, str]]:
    """Yield the line number, counted from 1, and the text of each line in `chunks`."""
    name = get_display_name(path)
    line_count = 0
    partial_line = ""
    for chunk in chunks:
        *lines, partial_line = (partial_line + chunk).split("\n")
        yield from enumerate(lines, line_count + 1)
        line_count += len(lines)
        require_line_fits(name, line_count + 1, len(partial_line))
    if partial_line:
        yield line_count + 1, partial_line


def require_line_fits(name: str, line_number: int, length: int) -> None:
    """Raise `LimitError` if `length` exceeds `limits.MAX_LINE_LENGTH`."""
    if length > limits.MAX_LINE_LENGTH:
        raise LimitError(
            f"{name}, line {line_number}: the line is over the limit of "
            f"{limits.MAX_LINE_LENGTH:,} characters"
        )


def make_line_error(path: FilePath, line_number: int, message: str) -> AutomataError:
    """Return an `AutomataError` whose message starts with `path` and the line number."""
    return AutomataError(f"{get_display_name(path)}, line {line_number}: {message}")


def require_writable(path: FilePath) -> None:
    """Raise `AutomataError` if `atomic_write` would fail on `path`. Call it before long work."""
    target = Path(os.path.realpath(to_path(path)))
    record_output(target, str(path))
    if os.path.isdir(target):
        reason = "it is a directory"
    elif not os.path.isdir(target.parent):
        reason = f"there is no directory {to_path(path).parent}"
    elif not all(
        os.access(entry, os.W_OK) for entry in (target, target.parent) if os.path.exists(entry)
    ):
        reason = "permission denied"
    else:
        return
    raise AutomataError(f"cannot write {path}: {reason}")


@contextmanager
def atomic_write(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only if the block exits without an error.

    A path that ends in ``.gz`` is compressed. Symbolic links and permissions are preserved.
    """
    require_writable(path)
    target = Path(os.path.realpath(to_path(path)))
    temporary_path = target.with_name(f".automata-{os.urandom(8).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if to_path(path).suffix.lower() == ".gz":
                with io.BufferedWriter(gzip.GzipFile("", "wb", 6, file, mtime=0)) as gzip_stream:
                    yield gzip_stream
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            if not target.is_file():
                raise AutomataError(f"cannot write {path}: it is not a regular file")
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise AutomataError(f"cannot write {path}: {error.strerror or error}") from None
    except UnicodeEncodeError as error:
        invalid_text = truncate_repr(error.object[error.start : error.end])
        raise AutomataError(f"cannot write {path}: {invalid_text} is not valid Unicode") from None
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()
