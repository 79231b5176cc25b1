import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from active_gaze.report.page import write_report
from active_gaze.report.pose import MAX_POINT_COUNT, make_pose_headlines, make_pose_sections
from active_gaze.report.pose_incidents import make_incident_section
from pan_tilt_pose.evaluation.thumbnails import RejectionThumbnails
from pan_tilt_pose.pose import Rejection
from pan_tilt_pose.results import FrameResult, errors_deg

MARKUP = "</script><a href='x'>%{x}</a>"


def make_frames(count, name="frame", **fields):
    references = np.radians(np.linspace((-30, 0), (30, 5), count))
    return [
        FrameResult(name, True, "", reference + np.radians([0.01, 0]), reference, index / 30, **fields)
        for index, reference in enumerate(references)
    ]


def test_errors_wrap_around():
    frame = FrameResult("", True, "", np.radians([179, 0]), np.radians([-178, 4]))
    assert errors_deg([frame]) == pytest.approx([5])


def test_a_long_recording_is_subsampled_without_hiding_its_worst_frame():
    series = make_frames(3 * MAX_POINT_COUNT)
    series[1234] = FrameResult("worst", True, "", np.radians([7.0, 0]), np.zeros(2), series[1234].stamp)
    sections = {section.title: section for section in make_pose_sections(series, True)}
    assert make_pose_headlines(series, True)["Largest error, accepted frames"] == "7.00°"
    assert "worst" in sections["Errors"].figures[0].data[2].text
    for figure in (sections["Errors"].figures[1], sections["Over time"].figures[1]):
        assert len(figure.data[0].y) == MAX_POINT_COUNT and max(figure.data[0].y) == pytest.approx(7)


def test_rejections_are_counted_by_kind():
    rejected = [
        FrameResult(f"r{n}", False, f"no match: {n} tiles", None, stamp=1.0, rejection=Rejection.NO_MATCH)
        for n in range(2)
    ]
    series = (
        rejected
        + make_frames(1, used=False, gate_reason="not a number", rejection=Rejection.NOT_FINITE)
        + make_frames(1, used=True)
    )
    assert make_pose_sections(series, True)[-1].table[1:] == [
        ("no match", "the map", "2", "50.0%", "r0", "0 tiles"),
        ("not a number", "the gate", "1", "25.0%", "frame", ""),
    ]
    assert make_pose_headlines(rejected, True) == {"Frames": "2", "Accepted": "0.0%"}
    assert [section.title for section in make_pose_sections(rejected, True)] == ["Over time", "Rejections"]


def test_slips_dropouts_and_faults_are_listed_and_no_line_crosses_a_dropout():
    series = [replace(frame, gated=frame.estimate) for frame in make_frames(900)]
    for index, slip_deg in ((30, 2.0), (33, 1.0)):
        series[index] = replace(series[index], slipped=True, slip=np.radians([slip_deg, 0]))
    for index in range(600, 631):
        series[index] = replace(series[index], fault=f"no joint states for {index / 30 - 19:.1f} s")
    del series[151:450]
    assert make_incident_section(series).table[1:] == [
        ("Slip", "1.00 s", "1.10 s", "pan +3.00°, tilt +0.00°"),
        ("Dropout", "5.00 s", "15.00 s", "no frames"),
        ("Fault", "20.00 s", "21.00 s", "no joint states for 1.0 s"),
    ]
    assert make_pose_headlines(series, True)["Dropouts"] == "1"
    (section,) = (section for section in make_pose_sections(series, True) if section.title == "Over time")
    lines = [trace for figure in section.figures for trace in figure.data if trace.mode != "markers"]
    assert len(lines) == 3
    assert all(np.diff(line.x)[np.isfinite(np.diff(line.y))].max() < 0.1 for line in lines)
    assert make_incident_section(make_frames(1)).text.startswith("Nothing")


def test_thumbnails_span_each_cause():
    thumbnails = RejectionThumbnails()
    for index in range(1000):
        thumbnails.add_image(Rejection.NO_MATCH, index, np.zeros((120, 352), np.uint8))
    assert list(thumbnails.images[Rejection.NO_MATCH]) == [0, 256, 512, 768]
    assert thumbnails.images[Rejection.NO_MATCH][0].shape == (60, 176)


def test_a_browser_draws_every_figure_offline_and_names_stay_text(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium")
    sections = make_pose_sections(make_frames(5, MARKUP, position=np.ones(2), reference_position=np.zeros(2)), True)
    thumbnails = RejectionThumbnails()
    thumbnails.add_image(Rejection.NO_MATCH, 0, np.zeros((120, 160), np.uint8))
    sections.append(make_incident_section(make_frames(5, MARKUP, fault=MARKUP), thumbnails))
    write_report(tmp_path / "report.html", MARKUP, {MARKUP: MARKUP}, sections)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
        "--enable-logging=stderr",
    ]
    result = subprocess.run([browser, *options, (tmp_path / "report.html").as_uri()], capture_output=True, timeout=120)
    page = result.stdout.decode().partition("<main>")[2].partition("</main>")[0]
    assert page.count('class="js-plotly-plot"') == sum(len(section.figures) for section in sections) > 5
    assert "<a href" not in page and "&lt;/script&gt;&lt;a href='x'&gt;%{x}" in page
    assert b"CONSOLE" not in result.stderr
