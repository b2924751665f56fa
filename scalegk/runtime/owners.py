"""Names that say which process made a temporary file, so that what a killed job left can be recognised."""

import os
import socket
import uuid
from contextlib import suppress

import psutil
import xxhash


def _machine() -> str:
    # Containers may share a host name, but a process id means something only in its own namespace.
    namespace = os.readlink("/proc/self/ns/pid") if os.path.islink("/proc/self/ns/pid") else ""
    return xxhash.xxh32_hexdigest(f"{socket.gethostname()} {namespace}".encode())


def new_token() -> str:
    return f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_alive(token: str) -> bool | None:
    """Whether the process behind `token` still runs; None if it ran on another machine."""
    machine, process, _ = [*token.split("-"), "", ""][:3]
    if machine != _machine() or not process.isdecimal():
        return None
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(int(process)).status() != psutil.STATUS_ZOMBIE)
    return False
