# For mmpretrain's list_models and get_model, after mmsafas.register_models().
# No trained weights are published: the benchmark data sets are licensed.
Collections:
  - Name: mmsafas
    README: README.md
    Paper:
      Title: "Rethinking Domain Generalization for Face Anti-spoofing: Separability and Alignment"
      URL: https://arxiv.org/abs/2303.13662

Models:
  - {Name: mmsafas_clip_vit_b, In Collection: mmsafas, Config: configs/backbones/clip_vit_b.py}
  - {Name: mmsafas_convnext, In Collection: mmsafas, Config: configs/backbones/convnext.py}
  - {Name: mmsafas_dinov2_vit_s, In Collection: mmsafas, Config: configs/backbones/dinov2_vit_s.py}
  - {Name: mmsafas_mobilenetv3, In Collection: mmsafas, Config: configs/backbones/mobilenetv3.py}
  - {Name: mmsafas_resnet50, In Collection: mmsafas, Config: configs/backbones/resnet50.py}
  - {Name: mmsafas_attack_simulation, In Collection: mmsafas, Config: configs/methods/attack_simulation.py}
  - {Name: mmsafas_dann, In Collection: mmsafas, Config: configs/methods/dann.py}
  - {Name: mmsafas_erm, In Collection: mmsafas, Config: configs/methods/erm.py}
  - {Name: mmsafas_gacfas, In Collection: mmsafas, Config: configs/methods/gacfas.py}
  - {Name: mmsafas_ib_irm, In Collection: mmsafas, Config: configs/methods/ib_irm.py}
  - {Name: mmsafas_irmv1, In Collection: mmsafas, Config: configs/methods/irmv1.py}
  - {Name: mmsafas_pgirm, In Collection: mmsafas, Config: configs/methods/pgirm.py}
  - {Name: mmsafas_simclr, In Collection: mmsafas, Config: configs/methods/simclr.py}
  - {Name: mmsafas_simsiam, In Collection: mmsafas, Config: configs/methods/simsiam.py}
  - {Name: mmsafas_ssdg, In Collection: mmsafas, Config: configs/methods/ssdg.py}
  - {Name: mmsafas_supcon, In Collection: mmsafas, Config: configs/methods/supcon.py}
  - {Name: mmsafas_supcon_ssdg, In Collection: mmsafas, Config: configs/methods/supcon_ssdg.py}
  - {Name: mmsafas_triplet, In Collection: mmsafas, Config: configs/methods/triplet.py}
  - {Name: mmsafas_vrex, In Collection: mmsafas, Config: configs/methods/vrex.py}
  - {Name: mmsafas_safas_paper, In Collection: mmsafas, Config: configs/reproduce/safas_paper.py}
  - {Name: mmsafas_safas_released, In Collection: mmsafas, Config: configs/reproduce/safas_released.py}
  - {Name: mmsafas_safas_demo, In Collection: mmsafas, Config: configs/safas_demo.py}
  - {Name: mmsafas_safas_ocim, In Collection: mmsafas, Config: configs/safas_ocim.py}
  - {Name: mmsafas_s3pool, In Collection: mmsafas, Config: configs/companions/s3pool.py}
  - {Name: mmsafas_safas_accurate, In Collection: mmsafas, Config: configs/safas_accurate.py}
  - {Name: mmsafas_frozen_erm, In Collection: mmsafas, Config: configs/frozen/frozen_erm.py}
  - {Name: mmsafas_frozen_pgirm, In Collection: mmsafas, Config: configs/frozen/frozen_pgirm.py}
  - {Name: mmsafas_frozen_supcon, In Collection: mmsafas, Config: configs/frozen/frozen_supcon.py}
  - {Name: mmsafas_safas_fast, In Collection: mmsafas, Config: configs/safas_fast.py}
