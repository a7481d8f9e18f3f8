"""An ONNX or TFLite file as a candidate."""
