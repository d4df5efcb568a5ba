"""For the scripts that run as ranks of a process group."""

import os
import sys


def leave():
    """End this rank without Python's shutdown.

    `destroy_process_group` leaves gloo's threads running while Lightning or DDP still refer to the group. One that
    releases a tensor during the shutdown aborts the process.
    """
    sys.stdout.flush()
    os._exit(0)
