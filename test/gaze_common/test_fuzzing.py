import os
import subprocess
import sys
from pathlib import Path


def test_parsers_give_a_result_or_one_line_within_limits_on_time_and_memory():
    tests = Path(__file__).resolve().parents[1]
    environment = os.environ | {"PYTHONPATH": f"{tests.parent}:{tests}"}
    command = [sys.executable, "-P", "-m", "support.fuzzing", "200"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
