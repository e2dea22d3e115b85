# The authors' released recipe exactly: nothing held out, one test frame a video.
# Compare with their paper through the rules last-10 and oracle in metrics.json.
#
# To compare with their metrics, prepare the videos with `mmsafas prepare --whole-frames`, or read
# their own crops with the layout `safas`. By default the face is tracked, so its box differs a
# little. That does not matter when you compare methods on the same crops. See docs/data.md.
_base_ = ["../safas_ocim.py"]

holdout = 0
eval_frames = 1
