"""Face detection, tracking, cropping and resampling, shared by training and inference.

Images are uint8 RGB arrays. Nothing here imports torch, except MTCNN when it is first used.
"""
