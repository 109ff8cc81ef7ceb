import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_first_call_of_a_process_may_be_in_any_mode():
    command = [sys.executable, "-W", "ignore", "-m", "tests.modes.cold"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=400)
    assert run.returncode == 0, run.stderr
