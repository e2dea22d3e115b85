"""Config files, their settings and the protocols. This package does not import torch."""
