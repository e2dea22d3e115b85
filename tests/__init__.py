"""Most tests compare weights bit for bit, which holds on a CPU. `make test-gpu` runs gpu/."""

import os

if not os.environ.get("MMSAFAS_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and their networks are tiny

# The hub client's HTTP library raises OverflowError on a timeout of more than about 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 10**6:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(10**6)
