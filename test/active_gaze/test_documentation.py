"""The documentation's Python examples run, and its links and source paths resolve."""

import doctest
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.grasps import make_model, make_scene
from support.views import make_grid_deg, make_survey, render_view

from gaze_common.formats.images import write_png
from pan_tilt_pose import PoseMap, train
from superellipsoid_gaze import save_scene
from superellipsoid_gaze.records import PART

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
STORED_FILES = ROOT / "test" / "pan_tilt_pose" / "version_1"
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_code_blocks(page, language="python"):
    return [code for name, code in CODE_BLOCK.findall(page.read_text()) if name == language]


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def list_anchors(page):
    """GitHub's anchors of the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture
def run_examples(tmp_path, monkeypatch, capsys):
    """Runs a page's examples in one namespace, which it returns. The comment after a `print` is its output."""
    monkeypatch.chdir(tmp_path)

    def run_page(name, **namespace):
        for code in read_code_blocks(ROOT / "docs" / name):
            exec(compile(code, name, "exec"), namespace)
            lines = capsys.readouterr().out.splitlines()
            for expected in re.findall(r"print\(.*\)  # (.*)", code):
                matches = (doctest.OutputChecker().check_output(expected, line, doctest.ELLIPSIS) for line in lines)
                assert any(matches), f"{name} shows {expected!r}, but the example prints {lines}"
        return SimpleNamespace(**namespace)

    return run_page


def test_every_page_with_python_examples_has_a_test():
    for page in filter(read_code_blocks, PAGES):
        assert f"test_{page.stem}_examples" in globals()


def test_api_examples(run_examples):
    result = run_examples("api.md")
    assert len(result.scans) > 1
    assert result.scene.parts


def test_grasping_examples(run_examples):
    Path("fitted").mkdir()
    save_scene("fitted/models.json", make_scene(make_model((0.02, 0.06, 0.05)), make_model(0.06, (0.3, 0, 0.06))))
    assert run_examples("grasping.md").plan[0].probability > 0.9
    assert Path("scene.urdf").is_file()


def test_learning_examples(run_examples):
    train(make_survey(make_grid_deg([0], [0]))).save("first.map")
    frames = [(render_view(pan, 0), np.radians([pan, 0]), pan / 10) for pan in range(60)]
    result = run_examples("learning.md", frames=frames)
    assert PoseMap.load(result.learned_path(result.original)).locate(render_view(55, 0)).accepted


def test_planner_examples(run_examples, capsys):
    parts = np.zeros(1, PART)
    parts["object_id"], parts["part_id"], parts["shell"] = 3, 4, 0.5
    run_examples("planner.md").on_models(SimpleNamespace(data=parts.tobytes()))
    assert capsys.readouterr().out == "3 4 [0. 0. 0.] 0.5\n"


def test_mobile_examples(run_examples):
    for seed, name in enumerate(("hall", "lab")):
        train(make_survey(make_grid_deg((0, 20), (-10, 10)), seed)).save(f"{name}.map")
    Path("atlas.yaml").write_text(read_code_blocks(ROOT / "docs" / "mobile.md", "yaml")[0])
    write_png(Path("b.png"), render_view(12, -4, seed=1))
    shutil.copy(STORED_FILES / "positions.map", "floor.map")
    shutil.copy(STORED_FILES / "moved.png", "view.png")
    result = run_examples("mobile.md")
    assert result.estimate.region == "lab"
    assert result.fused.position == pytest.approx((0.07, -0.05), abs=0.01)


@for_each_page
def test_links_and_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme]


def test_the_architecture_page_names_only_existing_source_paths():
    directories = [path.parent for path in ROOT.glob("*/__init__.py")] + [ROOT / "test", ROOT / "bench"]
    paths = re.findall(r"`(\w[\w/]*(?:\.py|/))`", read_prose(ROOT / "docs" / "architecture.md"))
    assert len(paths) > 50
    assert not [
        path for path in paths if not (ROOT / path).exists() and not any(any(d.rglob(path)) for d in directories)
    ]
