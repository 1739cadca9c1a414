"""Times a backbone's training in eager PyTorch: channels-last, and on a GPU with bf16 autocast. Needs Pillow too.

python tools/training_torch.py --network=mbf --images=DIR --batch_size=32 --classes=1000 --seconds=10
"""

import os
import random

import numpy as np
import torch
import training_rate as shared
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils import data


def unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, linear: bool = False) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, int(size == 3), groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([] if linear else [nn.PReLU(outputs)]))


class Sum(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x) + self.shortcut(x)


def iresnet(depths: tuple[int, ...], embedding_size: int) -> nn.Module:
    channels = shared.IRESNET_WIDTHS[0]
    blocks = [unit(3, channels, 3)]
    for width, count in zip(shared.IRESNET_WIDTHS, depths, strict=True):
        for stride in [2] + [1] * (count - 1):
            branch = nn.BatchNorm2d(channels), unit(channels, width, 3), unit(width, width, 3, stride, linear=True)
            shortcut = unit(channels, width, 1, stride, linear=True) if stride > 1 else nn.Identity()
            blocks.append(Sum(nn.Sequential(*branch), shortcut))
            channels = width
    last_norm = nn.BatchNorm1d(embedding_size)
    last_norm.weight.requires_grad = False
    dense = nn.Linear(channels * 7 * 7, embedding_size)
    return nn.Sequential(*blocks, nn.BatchNorm2d(channels), nn.Flatten(), dense, last_norm)


def bottleneck(inputs: int, hidden: int, outputs: int, stride: int) -> nn.Module:
    depthwise = unit(hidden, hidden, 3, stride, groups=hidden)
    return nn.Sequential(unit(inputs, hidden, 1), depthwise, unit(hidden, outputs, 1, linear=True))


def mobilefacenet(stem: int, embedding_size: int) -> nn.Module:
    channels, blocks = stem, [unit(3, stem, 3, 2), unit(stem, stem, 3, groups=64)]
    for multiple, opening, residuals in shared.MOBILE_STAGES:
        blocks.append(bottleneck(channels, opening, multiple * stem, 2))
        channels = multiple * stem
        blocks += [Sum(bottleneck(channels, hidden, channels, 1), nn.Identity()) for hidden in residuals]
    blocks += [unit(channels, 512, 1), unit(512, 512, 7, groups=512, linear=True), nn.Flatten()]
    return nn.Sequential(*blocks, nn.Linear(512, embedding_size, bias=False), nn.BatchNorm1d(embedding_size))


def build_backbone(name: str, embedding_size: int) -> nn.Module:
    if name in shared.MOBILE_STEMS:
        return mobilefacenet(shared.MOBILE_STEMS[name], embedding_size)
    return iresnet(shared.IRESNET_DEPTHS[name], embedding_size)


class Faces(data.Dataset):
    """Gives uint8 pixels, so that the workers and the copy to the device stay cheap."""

    def __init__(self, paths: list[str], labels: list[int]) -> None:
        self.paths, self.labels = paths, labels

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.open(self.paths[index]).convert("RGB").resize((shared.FACE_SIZE,) * 2)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(image)), self.labels[index]


def cosface_loss(embeddings: torch.Tensor, centres: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    cosines = functional.linear(functional.normalize(embeddings), functional.normalize(centres))
    margins = cosines.new_full((len(labels), 1), -shared.MARGIN)
    return functional.cross_entropy(shared.SCALE * cosines.scatter_add_(1, labels[:, None], margins), labels)


def main() -> None:
    flags = shared.make_parser(__doc__, [*shared.MOBILE_STEMS, *shared.IRESNET_DEPTHS]).parse_args()
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    torch.backends.cudnn.benchmark = True
    # TensorFlow multiplies float32 matrices in TF32 too, where the GPU has it.
    torch.backends.cuda.matmul.allow_tf32 = True

    faces = Faces(*shared.list_images(flags.images, flags.classes))
    loader = data.DataLoader(
        faces,
        flags.batch_size,
        sampler=data.RandomSampler(faces, num_samples=2**40),
        # On a CPU, more workers would only take cores from the training.
        num_workers=min(os.cpu_count(), 12) if on_gpu else 1,
        pin_memory=on_gpu,
    )
    backbone = build_backbone(flags.network, flags.embedding_size).to(device, memory_format=torch.channels_last)
    centres = nn.Parameter(0.01 * torch.randn(flags.classes, flags.embedding_size, device=device))
    weights = [centres, *(weight for weight in backbone.parameters() if weight.requires_grad)]
    optimizer = torch.optim.SGD(weights, shared.RATE, shared.MOMENTUM, weight_decay=shared.WEIGHT_DECAY, fused=True)

    stopwatch = shared.Stopwatch(flags, torch.get_device_module(device).synchronize)
    for batch in loader:
        pixels, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            embeddings = backbone(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        optimizer.zero_grad()
        cosface_loss(embeddings.float(), centres, labels).backward()
        optimizer.step()
        if stopwatch.count_step():
            break


if __name__ == "__main__":
    main()
