"""Runs each test file that is named in a fork of its own, and writes a JUnit report beside it.

`verify` copies this script to where the project cannot be imported. Importing torch takes longer than most of the
tests, so that is done once, and the ranks of a test are forked too.
"""

import multiprocessing
import os
import signal
import sys
import tempfile

import pytest
import torch
import torch.testing._internal.distributed._tensor.common_dtensor

TIMEOUT_SECONDS = 900


def run(test: str) -> None:
    os.setpgrp()
    # Nothing that was compiled for another test, or before a diff, is reused.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.getcwd())
    pytest.main(["-q", "-p", "no:cacheprovider", f"--junitxml={test}.xml", test])


if __name__ == "__main__":
    forking = multiprocessing.get_context("fork")
    torch.multiprocessing.get_context = lambda method=None: forking
    for name in sys.argv[1:]:
        process = forking.Process(target=run, args=(name,))
        process.start()
        process.join(TIMEOUT_SECONDS)
        if process.is_alive() and process.pid:
            os.killpg(process.pid, signal.SIGKILL)
            print(f"{name} was stopped after {TIMEOUT_SECONDS} seconds.")
