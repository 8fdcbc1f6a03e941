"""Helpers for tests of child processes."""

import time
from contextlib import suppress

import psutil


def has_ended(pid):
    for _ in range(200):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
                continue
        return True
    return False
