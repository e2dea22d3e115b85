# SA-FAS with a fifth of the live samples turned into attacks. `mmsafas synth` makes its attacks
# with the same code, so this config's score on that corpus is optimistically biased.
_base_ = ["../safas_ocim.py"]

train_dataloader = dict(
    dataset=dict(
        pipeline=[dict(type="mmsafas.SimulateAttacks", share=0.2), dict(type="mmsafas.RandomViews")]
    )
)
