import torch

from mmsafas.nn import Hyperplanes


def test_softmin_one_rejecting_hyperplane_rejects():
    head = Hyperplanes(2, num_domains=2, average="softmin")
    head.load_state_dict({"planes": torch.eye(2), "biases": torch.zeros(2)})
    logits = head.compute_logits(torch.tensor([[40.0, -3.0], [-300.0, 40.0], [5.0, 5.0]]))
    torch.testing.assert_close(logits[:, 0], torch.tensor([-3.0, -300.0, 4.3068528]))
