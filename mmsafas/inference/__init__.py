"""From an image or a video to a decision. Importing this package loads no torch."""
