"""The formats that another converter writes and another runtime runs: ONNX and TFLite."""
