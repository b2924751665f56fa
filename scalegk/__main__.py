"""The entry point of the ``scalegk`` command."""

import gc
import signal
import sys

from scalegk.cli.encoding import spell_out_what_terminals_lack
from scalegk.errors import ResourceError
from scalegk.runtime import ulimits


def main() -> None:
    """Run the command that the process's arguments name."""
    spell_out_what_terminals_lack()
    try:
        ulimits.prepare_process()
    except ResourceError as error:
        sys.stderr.write(f"Error: {error}\n")
        sys.exit(2)
    # Imports make a million objects that live to the end. Left to the collector, they cost a second a run.
    gc.disable()
    from scalegk.cli.main import commands

    if len(sys.argv) > 1:
        commands.commands.get(sys.argv[1])  # imports that command
    gc.freeze()
    gc.set_threshold(200_000)  # Numba and matplotlib are still to come
    gc.enable()
    # A batch system ends a job with SIGTERM, which must clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        commands(prog_name="scalegk")
    finally:
        gc.freeze()  # so that Python does not collect them all on its way out


if __name__ == "__main__":
    main()
