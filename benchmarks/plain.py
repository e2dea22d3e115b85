"""The plain recipe: PIL and torchvision for each view, float32 NCHW, host syncs in every step."""

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

from benchmarks.fixtures import SOURCES
from mmsafas.formats.manifest import read_manifest

NORMALIZE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TRAINING_VIEW = transforms.Compose(
    [
        transforms.RandomRotation(180),
        transforms.RandomResizedCrop(256, scale=(0.2, 1.0), ratio=(1.0, 1.0)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        NORMALIZE,
    ]
)
TEST_VIEW = transforms.Compose(
    [
        transforms.RandomResizedCrop(256, scale=(0.9, 0.9), ratio=(1.0, 1.0)),
        transforms.ToTensor(),
        NORMALIZE,
    ]
)


class Crops(torch.utils.data.Dataset):
    """``samples`` holds a path, a label and a domain for each; ``views`` the transforms."""

    def __init__(self, samples, views):
        self.samples, self.views = samples, views

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label, domain = self.samples[index]
        image = Image.open(path)  # decoded once, on first use
        return *(view(image) for view in self.views), label, domain


def build_training_loader(root, workers, batch_size=96):
    """Build a training loader over every video of the sources."""
    samples = []
    for domain, name in enumerate(SOURCES):
        clips = read_manifest(root / name)
        samples += [
            (root / clips.list_crop_paths(n)[0], int(clips.is_live[n]), domain)
            for n in range(len(clips))
        ]
    return build_loader(samples, True, workers, batch_size)


def build_loader(samples, training, workers, batch_size=96):
    return torch.utils.data.DataLoader(
        Crops(samples, [TRAINING_VIEW] * 2 if training else [TEST_VIEW]),
        batch_size,
        shuffle=training,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
    )


class Trainer:
    """SA-FAS as a bare PyTorch loop."""

    def __init__(self, backbone, channels):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.backbone = backbone.to(self.device)
        self.hyperplanes = nn.ModuleList(nn.Linear(channels, 1) for _ in SOURCES).to(self.device)
        parameters = [*self.backbone.parameters(), *self.hyperplanes.parameters()]
        self.optimizer = torch.optim.SGD(parameters, 5e-3, momentum=0.9, weight_decay=5e-4)

    @torch.no_grad()
    def run_validation(self, batches):
        self.backbone.eval()
        for images, _, _ in batches:
            features = self.backbone(images.to(self.device))
            torch.cat([hyperplane(features) for hyperplane in self.hyperplanes], 1).sigmoid().mean(
                1
            ).cpu()

    def train_epoch(self, batches):
        self.backbone.train()
        for batch in batches:
            first, second, labels, domains = (part.to(self.device) for part in batch)
            self.train_step(torch.cat([first, second]), labels.repeat(2), domains.repeat(2))

    def train_step(self, images, labels, domains):
        features = self.backbone(images)
        risks = [
            F.binary_cross_entropy_with_logits(
                hyperplane(features[mask])[:, 0], labels[mask].float()
            )
            for domain, hyperplane in enumerate(self.hyperplanes)
            if (mask := domains == domain).any()
        ]
        unit, group = F.normalize(features, dim=1), 2 * domains + labels
        others = ~torch.eye(len(unit), dtype=torch.bool, device=self.device)
        similarity = unit @ unit.T / 0.1
        log_probability = similarity - (similarity.exp() * others).sum(1, keepdim=True).log()
        positives = (group[:, None] == group) & others
        contrast = -((log_probability * positives).sum(1) / positives.sum(1)).mean() * 0.1 / 0.07
        loss = sum(risks) / len(risks) + 0.1 * contrast
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            directions = F.normalize(
                torch.cat([hyperplane.weight for hyperplane in self.hyperplanes]), dim=1
            )
            for hyperplane, direction in zip(self.hyperplanes, directions, strict=True):
                farthest = directions[(directions @ direction).argmin().item()]
                hyperplane.weight.copy_(
                    F.normalize(0.995 * direction + 0.005 * farthest, dim=0)
                    * hyperplane.weight.norm()
                )
        return loss.item()
