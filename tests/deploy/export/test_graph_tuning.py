import numpy as np
import onnx
from onnx import numpy_helper

from mmsafas.deploy.export.graph_tuning import optimize_graph
from mmsafas.inference.backends.sessions import open_session

PRUNED_BLOCK = """
<ir_version: 10, opset_import: ["" : 20]>
block (float[1, 16, 9, 9] x) => (float[1, 16, 7, 7] y) {
    a = Conv(x, expand, bias)
    b = PRelu(a, slopes)
    c = Conv<group = 13>(b, depthwise)
    d = PRelu(c, steep)
    y = Conv(d, project)
}
"""


def test_optimize_graph_pruned_block_is_padded_and_keeps_output(tmp_path):
    rng, model, path = (
        np.random.default_rng(0),
        onnx.parser.parse_model(PRUNED_BLOCK),
        tmp_path / "m.onnx",
    )
    shapes = {"expand": (13, 16, 1, 1), "bias": 13, "slopes": (1, 13, 1, 1), "steep": (13, 1, 1)}
    for name, shape in (shapes | {"depthwise": (13, 1, 3, 3), "project": (16, 13, 1, 1)}).items():
        values = rng.uniform(-1, 3 if name == "steep" else 1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    optimize_graph(path)
    feed = {"x": rng.normal(size=(1, 16, 9, 9)).astype(np.float32)}
    graphs = model.SerializeToString(), path.read_bytes()
    before, after = (open_session(graph, path, 1).run(None, feed)[0] for graph in graphs)
    np.testing.assert_allclose(after, before, atol=1e-4)
    tuned = onnx.load(path).graph
    assert [node.op_type for node in tuned.node].count("PRelu") == 1  # a slope above 1 stays
    assert not any(13 in weights.dims for weights in tuned.initializer)
