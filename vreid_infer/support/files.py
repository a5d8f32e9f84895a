"""Reads files up to a limit, and writes them whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EACCES, EDQUOT, EFBIG, ENOSPC, EPERM, EROFS
from pathlib import Path
from typing import TextIO

from vreid_infer.support.errors import InputError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 2**30
_NO_SPACE_OR_PERMISSION = EACCES, EDQUOT, EFBIG, ENOSPC, EPERM, EROFS


def require_size(path: PathLike, limit: int, kind: str) -> None:
    """Refuse a file of more than `limit` bytes. `kind` says what it should be, such as "a model"."""
    size = os.stat(path).st_size
    if size > limit:
        raise InputError(f"{path}: expected {kind} of at most {limit / 2**30:g} GiB, got {size:,} bytes")


@contextmanager
def text_lines(file: Path, max_lines: int) -> Iterator[TextIO]:
    """Open a UTF-8 file of up to 1 GiB and `max_lines` lines, to read one at a time. A BOM is skipped."""
    require_size(file, MAX_TEXT_BYTES, "a list")
    try:
        with file.open(encoding="utf-8-sig") as text:
            if os.stat(file).st_size > max_lines:
                _require_lines(text, max_lines, file)
            yield text
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file}: expected text in UTF-8. In a spreadsheet, save it as 'CSV UTF-8'."
        ) from error


def check_output(path: PathLike, suffix: str | None = None, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any slow work, a name that cannot be written, lacks `suffix` or is one of `inputs`."""
    path = Path(path)
    if is_among(path, inputs):
        raise InputError(f"{path}: that is the source, or another input. Choose another output name.")
    if suffix is not None and path.suffix.lower() != suffix:
        raise InputError(f"{path}: expected an output name that ends in {suffix}")
    home = path.absolute() if path.is_dir() else _nearest_existing_parent(path)
    if not home.is_dir():
        raise NotADirectoryError(f"{path}: expected {home} to be a folder, got a file. Choose another name.")
    if not os.access(home, os.W_OK | os.X_OK):
        raise PermissionError(
            f"{path}: the folder {home} is read-only. Choose another, or change its permissions."
        )


def is_among(path: PathLike, others: Iterable[PathLike]) -> bool:
    """Whether a file exists and is one of the others, under any name or link."""
    return os.path.exists(path) and any(os.path.exists(one) and os.path.samefile(path, one) for one in others)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if, and only if, the block succeeds."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path}: expected a file name to write to, got a folder.")
    with _stand_in(Path(path)) as temporary:
        temporary.touch(exist_ok=False)
        yield temporary
        _flush(temporary)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a temporary folder that becomes `path`, a new name, if and only if the block succeeds."""
    if Path(path).exists():
        raise FileExistsError(f"{path} exists. Remove it, or choose another name.")
    check_output(path)
    with _stand_in(Path(path).absolute()) as temporary:
        temporary.mkdir()
        yield temporary
        for file in filter(Path.is_file, temporary.rglob("*")):
            _flush(file)


def write_file(path: PathLike, content: bytes) -> None:
    """Create or replace a file atomically, with any folders that it needs."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def write_files(contents: dict[Path, bytes]) -> None:
    """Create or replace several files. None is replaced until all are on the disk."""
    with ExitStack() as pending:
        for path, content in contents.items():
            temporary = pending.enter_context(atomic_path(path))
            temporary.write_bytes(content)
            _flush(temporary)


def _require_lines(text: TextIO, limit: int, file: Path) -> None:
    lines = sum(part.count("\n") for part in iter(lambda: text.read(2**20), ""))
    if lines > limit:
        raise InputError(f"{file}: expected at most {limit:,} lines, got {lines:,}. Split it.")
    text.seek(0)


def _nearest_existing_parent(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


@contextmanager
def _stand_in(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and rename it to `path`. A failure leaves nothing behind."""
    temporary = path.with_name(f".{os.urandom(6).hex()}{path.suffix}")
    new_folders = [folder for folder in path.parents if not folder.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except BaseException as error:
        _discard(temporary, new_folders)
        if isinstance(error, OSError) and error.errno in _NO_SPACE_OR_PERMISSION:
            raise type(error)(
                f"{path}: cannot be written ({os.strerror(error.errno)}). Nothing was changed. "
                "Check free space and folder permissions."
            ) from error
        raise


def _discard(temporary: Path, new_folders: list[Path]) -> None:
    with suppress(OSError):
        if temporary.is_dir():
            shutil.rmtree(temporary)
        else:
            temporary.unlink()
    for folder in new_folders:
        with suppress(OSError):
            folder.rmdir()


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
