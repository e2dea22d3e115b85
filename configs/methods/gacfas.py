# GAC-FAS (Le & Woo, CVPR 2024). After the warm-up, a step makes one more pass for each source.
_base_ = ["supcon.py"]

model = dict(
    head=dict(scale=12.0, bias=False),
    losses=dict(gac=dict(type="mmsafas.GradientAlignment", rho=0.1, gamma=2e-4, start_epoch=10)),
)
train_dataloader = dict(sampler=dict(_delete_=True, type="mmsafas.DomainBalancedSampler"))
