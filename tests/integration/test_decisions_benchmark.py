from benchmarks.decisions import print_results


def test_print_results_averages_cameras_that_have_each_class(capsys):
    frames_by_camera = {
        "masks": [(0.9, False, "mask"), (0.1, False, "mask")],
        "both": [(0.9, True, ""), (float("nan"), True, ""), (0.8, True, ""), (0.7, True, "")]
        + [(0.2, False, "replay")] * 6,
        "crops": [(0.1, True, ""), (0.9, False, "print")],
    }
    print_results(frames_by_camera, 0.5, ["crops"])
    output = capsys.readouterr().out
    assert "| pooled | 12.5% | 25.0% | 50.0% | mask 50.0%, replay 0.0% |" in output
    assert "Mean APCER 25.0%; worst 50.0%, on masks" in output and "HTER 25.0%" in output
