import numpy as np

from mmsafas.faces.detection import load_detector
from mmsafas.formats.manifest import parse_frame_number, read_domain_metadata, read_manifest
from mmsafas.media.images import read_image
from mmsafas.media.video import read_video
from tests.support import compose_frame, draw_moving_face, write_video


def test_prepare_whole_frames_matches_safas_script_crops(cli, tmp_path):
    """Compare with the first box of facenet-pytorch's MTCNN, cropped at integer pixels."""
    from facenet_pytorch import MTCNN

    reference = MTCNN.__new__(MTCNN)  # torch rejects the way its constructor loads weights
    vars(reference).update(zip(("pnet", "rnet", "onet"), load_detector("mtcnn")._nets, strict=True))
    vars(reference).update(min_face_size=20, thresholds=[0.6, 0.7, 0.7], factor=0.709)
    vars(reference).update(select_largest=False, device="cpu")

    frames = draw_moving_face(frames=12)
    frames[5] = compose_frame(size=(320, 240))  # no face, so the step restarts at frame 6
    video = write_video(tmp_path / "raw/live/a.avi", frames)
    write_video(tmp_path / "raw/spoof/b.avi", frames[:2])
    directory = tmp_path / "root/door"
    options = ("--whole-frames", "--lossless", "--workers", 1)
    cli("prepare", "folder", tmp_path / "raw", "--out", directory, *options)
    clips, decoded = read_manifest(directory), dict(read_video(video, 1))
    numbers = list(map(parse_frame_number, clips.frames[0].split()))
    assert numbers == [0, 6, 11] and read_domain_metadata(directory).crop_rule.whole_frames
    for number, path in zip(numbers, clips.list_crop_paths(0), strict=True):
        left, top, right, bottom = np.maximum(
            reference.detect(decoded[number])[0][0].astype(int), 0
        )
        assert np.array_equal(
            read_image(directory.parent / path), decoded[number][top:bottom, left:right]
        )
