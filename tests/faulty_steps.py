"""Steps for `benchmarks.card.worker`, apart from their tests so that a new process imports little."""

import os
import signal
import subprocess
import time


def name_the_process(emit):
    emit(os.getpid())


def divide_by_zero(emit):
    emit(1 / 0)


def crash(emit):
    emit("before the crash")
    signal.raise_signal(signal.SIGKILL)


def hang_with_a_child(emit):
    emit(subprocess.Popen(["sleep", "300"]).pid)
    time.sleep(300)
