"""Where a project keeps its private Redis's data, its sockets and its logs."""

import os
from hashlib import sha256
from pathlib import Path

from .settings import Settings

# The system allows about 104 bytes, and supervisord appends its pid.
LONGEST_SOCKET_PATH = 90


def data_dir(settings: Settings) -> Path:
    return (settings.data_dir or settings.folder / ".dispatcher").resolve()


def socket_path(settings: Settings, name: str) -> Path:
    """The Unix socket `name`: in the data folder if that path is short enough."""
    folder = data_dir(settings)
    if len(os.fsencode(folder / "supervisor.sock")) > LONGEST_SOCKET_PATH:
        folder = Path("/tmp", f"dispatcher-{sha256(os.fsencode(folder)).hexdigest()[:16]}")
    return folder / f"{name}.sock"
