"""An import cycle can break a module only when it is imported first, which other tests rarely do."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import importlib, re, sys
from pathlib import Path

packages = ("active_gaze", "gaze_common", "pan_tilt_pose", "superellipsoid_gaze")
pages = " ".join(page.read_text() for page in Path("docs").glob("*.md"))
modules = {name for name in re.findall(r"^from (\\S+) import", pages, re.MULTILINE) if name.startswith(packages)}
assert len(modules) > 10
for module in sorted(modules):
    for name in [name for name in sys.modules if name.startswith(packages)]:
        del sys.modules[name]
    importlib.import_module(module)
"""


def test_each_module_of_the_examples_can_be_imported_first():
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=Path(__file__).resolve().parents[2], check=True, timeout=300)
