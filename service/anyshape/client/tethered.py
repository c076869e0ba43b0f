"""Runs the `anyshape` command until standard input closes, as it does however the parent process ends."""

import os
import runpy
import signal
import threading
import time

GRACE_SECONDS = 5


def end_with_input() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=end_with_input, daemon=True).start()
    runpy.run_module("anyshape", run_name="__main__")
