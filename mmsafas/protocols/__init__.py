"""Which samples are used for training, validation and testing. This package loads no torch."""
