"""Named views in a JSON file."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.formats.reading import check_file_size, report_read_errors
from gaze_common.outputs import lock_output

VERSION = 1
MAX_NAME_LENGTH = 200
MAX_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class Preset:
    pan_deg: float  # positive left, whatever the description says
    tilt_deg: float  # positive up
    zoom: float | None = None
    measured: bool = True  # the angles are the camera's, in the map; otherwise the motors'

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.pan_deg, self.tilt_deg, 0.0 if self.zoom is None else self.zoom))):
            raise ValueError("pan_deg, tilt_deg and zoom must be finite")


class PresetStore:
    """Reads the file for each request, so that users may edit it. A file that cannot be read is never replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_presets(self) -> dict[str, Preset]:
        with report_read_errors(self.path, "presets file"):
            if not self.path.exists() or not self.path.stat().st_size:
                return {}
            check_file_size(self.path, MAX_FILE_BYTES)
            content = json.loads(self.path.read_bytes())
            if content["version"] != VERSION:
                raise GazeError(f"its version is {content['version']!r}, expected {VERSION}")
            return {name: Preset(**values) for name, values in content["presets"].items()}

    def get_preset(self, name: str) -> Preset:
        if name not in (presets := self.read_presets()):
            raise GazeError(f"there is no preset {name[:MAX_NAME_LENGTH]!r}; the names are {sorted(presets)}")
        return presets[name]

    def write_preset(self, name: str, preset: Preset | None) -> None:
        """Adds or replaces the preset; None deletes it."""
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise GazeError(f"a preset's name must have 1 to {MAX_NAME_LENGTH} characters, not {len(name)}")
        with lock_output(self.path):
            if preset is None:
                self.get_preset(name)
            presets = {key: asdict(value) for key, value in (self.read_presets() | {name: preset}).items() if value}
            with atomic_write(self.path) as stream:
                stream.write(
                    json.dumps({"version": VERSION, "presets": presets}, indent=2, ensure_ascii=False).encode()
                )
