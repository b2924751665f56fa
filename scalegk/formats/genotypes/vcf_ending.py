"""Check that a VCF or BCF ends as a whole one does. One that was cut at the right place would be read in silence."""

import os
import re
from pathlib import Path

from scalegk.errors import InputError

# The SAM specification, section 4.1.2, ends every BGZF file with this empty block.
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def require_last_block(path: Path) -> None:
    """Check a file that is in bgzip's blocks, as BCF is too. For plain gzip, its own checksum is enough."""
    if not path.is_file():
        return
    with open(path, "rb") as file:
        start = file.read(16)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - len(_BGZF_END), 0))
        end = file.read()
    is_bgzf = start[:4] == _BGZF_END[:4] and start[12:14] == b"BC"
    if is_bgzf and end != _BGZF_END:
        raise InputError(
            f"{path.name} is truncated: it stops after {size:,} bytes, without bgzip's end-of-file block. "
            "Copy or write it again."
        )


def require_whole_last_line(path: Path, line: bytes, record: int, with_dosages: bool) -> None:
    """Check the last line of plain text, which has no line end, as editors and broken copies leave it.

    Its last call must be plainly whole: "0" could be the start of "0/1", and any DS in use of a longer one.
    """
    cells = line.split(b"\t")
    last_fields = b"".join(cells[8:9]).split(b":")
    *_, neighbour, last = [b"", *cells]
    separators = re.compile(rb"[/|:,]")
    parts = separators.split(last)
    complete = len(parts) > 1 and all(parts) and len(parts) >= len(separators.split(neighbour))
    has_all_fields = last.count(b":") + 1 == len(last_fields)
    if not complete or not has_all_fields or (with_dosages and last_fields[-1] == b"DS"):
        raise InputError(
            f"{path.name} seems cut short at its record {record:,}, which has no line end. Copy or write it again. "
            "If it is whole, add a line end."
        )
