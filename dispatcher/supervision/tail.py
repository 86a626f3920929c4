"""What has been added to log files since the last look."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

LONGEST_LINE_BYTES = 2**20


class Tail:
    """It starts at the end of the files named, and at the start of any other."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._places: dict[Path, tuple[int, int]] = {}  # a file's inode, and how far it was read
        for file in files:
            with suppress(OSError):
                found = file.stat()
                self._places[file] = (found.st_ino, found.st_size)

    def lines(self, file: Path) -> Iterator[str]:
        with suppress(OSError):
            found = file.stat()
            inode, offset = self._places.get(file, (found.st_ino, 0))
            if inode != found.st_ino:
                # supervisord has rotated it, and the rest of the old one is beside it.
                yield from self._read(file.with_name(f"{file.name}.1"), offset)[0]
            if inode != found.st_ino or offset > found.st_size:
                offset = 0
            lines, offset = self._read(file, offset) if offset < found.st_size else ([], offset)
            self._places[file] = (found.st_ino, offset)
            yield from lines

    def _read(self, file: Path, offset: int) -> tuple[list[str], int]:
        with suppress(OSError), file.open("rb") as stream:
            stream.seek(offset)
            data = stream.read()
            whole = (
                data
                if len(data) - data.rfind(b"\n") > LONGEST_LINE_BYTES
                else data[: data.rfind(b"\n") + 1]
            )
            return whole.decode(errors="replace").splitlines(), offset + len(whole)
        return [], offset
