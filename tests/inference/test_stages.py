"""The contracts between preprocessing, the forward pass and aggregation."""

import weakref
from dataclasses import FrozenInstanceError

import pytest

from benchmarks.media import encode_video
from mmsafas.inference import preprocessing
from mmsafas.inference.aggregation import aggregate_scores
from mmsafas.inference.inputs import expand_inputs
from tests.inference.mock_faces import draw_frame

TWO_FACES = draw_frame((0.95, 10), (0.25, 100, 30))


@pytest.mark.parametrize("defer", [False, True])
def test_forward_same_samples_with_another_network_gives_independent_scores(
    mock_inferencer, monkeypatch, defer
):
    (source,) = expand_inputs(TWO_FACES)
    samples = list(mock_inferencer.preprocess(source, defer=defer))
    first = mock_inferencer.forward(samples)
    monkeypatch.setattr(mock_inferencer, "score_views", lambda faces, *_: [0.75] * len(faces))
    second = mock_inferencer.forward(samples)
    assert aggregate_scores(first, 0.5)[:2] == ("multiple_faces", pytest.approx(0.25))
    assert aggregate_scores(second, 0.5)[:2] == ("live", 0.75)
    with pytest.raises(FrozenInstanceError):
        samples[0].faces = ()


def test_stream_long_clip_keeps_other_views_of_one_batch_at_most(mock_inferencer, monkeypatch):
    references, live_counts = [], []

    def record_views(*arguments, make_views=preprocessing.make_face_views):
        views = make_views(*arguments)
        references.append(weakref.ref(views[0]))
        live_counts.append(sum(reference() is not None for reference in references))
        return views

    monkeypatch.setattr(preprocessing, "make_face_views", record_views)
    (result,) = mock_inferencer(encode_video([TWO_FACES] * 16), batch_size=2)
    assert (result["decision"], len(references)) == ("multiple_faces", 16)
    assert max(live_counts) <= 4


def test_stream_batch_size_does_not_change_results(mock_inferencer):
    inputs = [TWO_FACES, None, encode_video([TWO_FACES] * 5), draw_frame(), draw_frame((0.6, 10))]
    results = mock_inferencer(inputs, batch_size=1)
    assert [result["frames_seen"] for result in results] == [1, 0, 5, 1, 1]
    for batch_size in (2, 3, 7, 16):
        assert mock_inferencer(inputs, batch_size=batch_size) == results
