"""SA-FAS in a plain timm loop: python plain_timm.py CAMERA_A CAMERA_B ...

Each directory is one source domain, with face crops under live/ and spoof/.
"""

import sys

import timm
import torch
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import datasets, transforms

from mmsafas.nn import PGIRM, Hyperplanes, SupConLoss


def train(backbone, head, loader, optimizer, epochs, align_from, alpha, temperature, weight):
    contrast, pgirm = SupConLoss(temperature), PGIRM(head, optimizer, alpha)
    for epoch in range(epochs):
        pgirm.enabled = epoch >= align_from
        for views, targets in loader:
            features = backbone(torch.cat(views).to(head.planes.device))
            labels, domains = (column.repeat(len(views)).to(features.device) for column in targets)
            risk = head.risk(features, labels, domains)
            separation = weight * contrast(features, labels, domains)
            optimizer.zero_grad()
            (risk + separation).backward()
            optimizer.step()  # PG-IRM then aligns the hyperplanes
        yield risk.item(), separation.item()


def load_domain(directory, domain, view):
    """Return a data set of (two views, (label, domain)), with ImageFolder's labels inverted."""
    return datasets.ImageFolder(directory, lambda x: (view(x), view(x)), lambda y: (1 - y, domain))


def main(directories, model="resnet18.tv_in1k", pretrained=True, size=256, epochs=100):
    backbone = timm.create_model(model, pretrained, num_classes=0)
    head = Hyperplanes(backbone.num_features, num_domains=len(directories))
    network = torch.nn.Sequential(backbone, head).to("cuda" if torch.cuda.is_available() else "cpu")
    crop = {"scale": (0.2, 1), "ratio": (1, 1), "color_jitter": 0, "is_training": True}
    statistics = {key: backbone.pretrained_cfg[key] for key in ("mean", "std")}
    view = timm.data.create_transform(size, **crop, **statistics)
    view = transforms.Compose([transforms.RandomRotation(180), view])
    data = ConcatDataset(load_domain(path, index, view) for index, path in enumerate(directories))
    loader = DataLoader(data, batch_size=96, shuffle=True)
    optimizer = torch.optim.SGD(network.parameters(), lr=5e-3, momentum=0.9, weight_decay=5e-4)
    recipe = {"align_from": 20, "alpha": 0.995, "temperature": 0.1, "weight": 0.1}
    for risk, separation in train(backbone, head, loader, optimizer, epochs, **recipe):
        print(f"risk {risk:.3f}  contrast {separation:.3f}  cosine {head.mean_cosine():.3f}")
    torch.save(network.state_dict(), "safas.pth")  # a score is head.probability(backbone(crops))


if __name__ == "__main__":
    main(sys.argv[1:])
