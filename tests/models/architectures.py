"""Small versions of designs that neither torchvision nor transformers carries."""

from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, activation: Any = nn.ReLU) -> Any:
    return torchvision.ops.Conv2dNormActivation(inputs, outputs, kernel, stride, activation_layer=activation)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> Any:
            return nn.Sequential(_convolution(inputs, outputs), _convolution(outputs, outputs))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


class Ranker(nn.Module):
    """After DLRM: pooled embeddings, their dot products in pairs, and an MLP at each end."""

    TABLES, ROWS, DENSE, WIDTH = 8, 200_000, 13, 32

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(self.ROWS, self.WIDTH) for _ in range(self.TABLES))
        self.bottom = torchvision.ops.MLP(self.DENSE, [256, 128, self.WIDTH])
        self.left, self.right = torch.tril_indices(self.TABLES + 1, self.TABLES + 1, -1).tolist()
        self.top = torchvision.ops.MLP(self.WIDTH + len(self.left), [512, 256, 1])

    def forward(self, dense: Any, ids: Any) -> Any:
        bottom = self.bottom(dense)
        features = torch.stack([bottom, *(table(ids[:, i]).mean(1) for i, table in enumerate(self.tables))], 1)
        products = features @ features.transpose(1, 2)
        return torch.sigmoid(self.top(torch.cat([bottom, products[:, self.left, self.right]], 1)))


class Tagger(nn.Module):
    def __init__(self, cell: Any) -> None:
        super().__init__()
        self.embedding = nn.Embedding(30000, 128)
        self.recurrence = cell(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(512, 17)

    def forward(self, ids: Any) -> Any:
        return self.head(self.recurrence(self.embedding(ids))[0]).log_softmax(-1)


class _SplitStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = _convolution(inputs, outputs, 3, stride, nn.SiLU)
        self.inner = nn.Sequential(*(_convolution(half, half, activation=nn.SiLU) for _ in range(2)))
        self.leave = _convolution(3 * half, outputs, 1, activation=nn.SiLU)

    def forward(self, x: Any) -> Any:
        kept, changed = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, changed, changed + self.inner(changed)], 1))


class GridDetector(nn.Module):
    """After YOLO: split stages, pyramid pooling, a top-down neck, and box sides decoded from distributions."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_convolution(3, 16, 3, 2, nn.SiLU), _SplitStage(16, 32, 2), _SplitStage(32, 64, 2))
        self.coarse = _SplitStage(64, 128, 2)
        self.pyramid = _convolution(3 * 128, 128, 1, activation=nn.SiLU)
        self.neck = _SplitStage(128 + 64, 64, 1)
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 * self.BINS + self.CLASSES, 1) for width in (64, 128))

    def forward(self, x: Any) -> Any:
        fine = self.fine(x)
        pools = [self.coarse(fine)]
        for _ in range(2):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pools, 1))
        fine = self.neck(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1))
        cells = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, (fine, coarse), strict=True)], 2)
        sides, classes = cells.split([4 * self.BINS, self.CLASSES], 1)
        shares = sides.reshape(sides.shape[0], 4, self.BINS, -1).softmax(2)
        near, far = (shares * torch.arange(self.BINS)[:, None]).sum(2).chunk(2, 1)
        return torch.cat([(far - near) / 2, far + near, classes.sigmoid()], 1)


class FasterRcnn(nn.Module):
    """torchvision's detector on one image, with its proposals, RoiAlign and suppression in the graph."""

    def __init__(self) -> None:
        super().__init__()
        self.detector = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
            weights_backbone=None, num_classes=5, box_detections_per_img=20
        )

    def forward(self, image: Any) -> Any:
        return self.detector([image])[0]
