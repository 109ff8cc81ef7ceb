import multiprocessing
import os
import signal

import pytest
import torch

import tensordist as td
from tests.storage.samples import assert_same, rollout

resource = pytest.importorskip("resource")


def exit_code_of_save(path, prepare):
    """Save 4 MB over a small file in a child process, and check that the small one is still whole."""

    def child():
        prepare()
        try:
            td.save(td.TensorDict(x=torch.ones(1_000_000)), path)
        except OSError as error:
            os._exit(3 if str(path) in str(error) else 4)

    td.save(rollout(), path)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert_same(td.load(path), rollout())
    return process.exitcode


def limit_files_to_one_megabyte():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))


def test_killed_in_the_middle_of_the_bytes(tmp_path):
    def prepare():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # The kernel ends the process at the limit.
        limit_files_to_one_megabyte()

    assert exit_code_of_save(tmp_path / "data", prepare) == -signal.SIGXFSZ


def test_killed_before_the_bytes_are_on_disk(tmp_path):
    def prepare():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)

    assert exit_code_of_save(tmp_path / "data", prepare) == -signal.SIGKILL


def test_a_full_disk_is_an_error_that_leaves_nothing_behind(tmp_path):
    assert exit_code_of_save(tmp_path / "data", limit_files_to_one_megabyte) == 3
    assert os.listdir(tmp_path) == ["data"]
