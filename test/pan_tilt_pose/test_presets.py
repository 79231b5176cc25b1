import pytest

from gaze_common.errors import GazeError
from pan_tilt_pose.heads.presets import Preset, PresetStore


def test_presets_round_trip_and_are_replaced_and_deleted_by_name(tmp_path):
    path, door = tmp_path / "new" / "presets.json", Preset(10.5, -3.0, 0.25)
    for name, preset in [("../Tür", Preset(0, 0)), ("gate", Preset(1, 2)), ("../Tür", door), ("gate", None)]:
        PresetStore(path).write_preset(name, preset)
    assert PresetStore(path).read_presets() == {"../Tür": door}
    with pytest.raises(GazeError, match=r"no preset 'gate'; the names are \['../Tür'\]"):
        PresetStore(path).write_preset("gate", None)


@pytest.mark.parametrize(
    "content",
    [
        "notes",
        "[]",
        '{"version": 2, "presets": {}}',
        '{"version": 1, "presets": {"a": {"pan_deg": NaN, "tilt_deg": 0}}}',
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_kept(tmp_path, content):
    (path := tmp_path / "presets.json").write_text(content)
    with pytest.raises(GazeError, match=r"presets\.json"):
        PresetStore(path).write_preset("door", Preset(0, 0))
    assert path.read_text() == content
