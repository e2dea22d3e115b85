"""The runtimes that execute a trained network: ONNX Runtime and torch."""
