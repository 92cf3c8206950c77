import json
import tracemalloc

import cv2
import numpy as np

import sage as package


def write_video(path, frames, side=64):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (side, side))
    for number in range(frames):
        writer.write(np.full((side, side, 3), (number % 256, 0, 200), np.uint8))
    writer.release()


def test_a_video_is_drawn_frame_by_frame_and_a_bad_one_is_reported(sage, model_file, tmp_path):
    write_video(tmp_path / "a.avi", 5)
    (tmp_path / "a.mp4").write_text("no video")
    for _ in range(2):  # its own drawing is replaced, and is no input
        status, printed = sage("predict", model_file, tmp_path, "--out", tmp_path, "--threshold", 0)
        assert status == 1 and "a.mp4 is not a readable video" in printed
    assert sorted(p.name for p in tmp_path.glob("*.mp4")) == ["a.mp4", "a_2.mp4"]
    assert (tmp_path / "a.mp4").read_text() == "no video"
    drawn = cv2.VideoCapture(str(tmp_path / "a_2.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (5, 10)
    entries = json.loads((tmp_path / "predictions.json").read_text())
    assert {entry["frame"] for entry in entries} == {0, 1, 2, 3, 4}


def test_a_long_video_is_never_held_whole(fitted, tmp_path):
    write_video(tmp_path / "a.avi", 600, side=256)
    model = package.load(fitted("classify").files.last)
    model.predictor.workers = 2
    tracemalloc.start()
    try:
        assert [frame.frame_id for frame in model.stream(tmp_path / "a.avi")] == [*range(600)]
        assert tracemalloc.get_traced_memory()[1] < 600 * 256 * 256 * 3 / 3
    finally:
        tracemalloc.stop()
