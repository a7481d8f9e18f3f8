"""The steps of the three jobs. Each module says whether it needs TensorFlow, since importing that takes seconds."""
