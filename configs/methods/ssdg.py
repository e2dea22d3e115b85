# SSDG (Jia et al., CVPR 2020): live faces pulled together across domains, attacks kept apart.
_base_ = ["erm.py"]

model = dict(
    head=dict(scale=12.0, bias=False),
    losses=dict(
        adversary=dict(
            type="mmsafas.DomainAdversary", live_only=True, normalise=True, loss_weight=0.5
        ),
        triplet=dict(type="mmsafas.TripletLoss", positives="ssdg", loss_weight=1.0),
    ),
)
train_dataloader = dict(sampler=dict(_delete_=True, type="mmsafas.DomainBalancedSampler"))
# An adversary that learns no faster than the backbone fails to remove the domain information.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(adversary=dict(lr_mult=10))))
