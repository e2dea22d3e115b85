_base_ = ["erm.py"]

model = dict(losses=dict(adversary=dict(type="mmsafas.DomainAdversary", loss_weight=0.1)))
# An adversary that learns no faster than the backbone fails to remove the domain information.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(adversary=dict(lr_mult=10))))
