"""Loaded first by each worker of a local cluster."""

import signal
import threading


def dask_setup(worker: object) -> None:
    # Ctrl-C reaches the whole process group. The command ends its workers itself, once it has cleaned up.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
