"""Skytape's networks in PyTorch: the benchmarks' peer and the tests' oracle.

Parameter names match the model files, so `load_state_dict` takes those as they are.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

LEAKY_RELU_SLOPE = 0.3


def make_conv_pair(input_channels: int, width: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(n, width, 3, padding=1) for n in (input_channels, width))


class UNet(nn.Module):
    def __init__(self, inputs: int = 2, widths: Sequence[int] = (16, 32, 64, 64)) -> None:
        super().__init__()
        self.down = nn.ModuleList(make_conv_pair(a, b) for a, b in pairwise([inputs, *widths]))
        self.up = nn.ModuleList(make_conv_pair(a + b, a) for a, b in pairwise(widths))
        self.head = nn.Conv2d(widths[0], 1, 1)

    @staticmethod
    def apply_block(pair: nn.Module, x: Tensor) -> Tensor:
        for conv in pair.children():
            x = functional.relu(conv(x), inplace=True)
        return x

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.apply_block(self.down[0], x)]
        for level in range(1, len(self.down)):
            skips.append(self.apply_block(self.down[level], functional.avg_pool2d(skips[-1], 2)))
        x = skips.pop()
        for level in reversed(range(len(self.up))):
            coarse = functional.interpolate(x, scale_factor=2)
            x = self.apply_block(self.up[level], torch.cat([coarse, skips[level]], 1))
        output: Tensor = self.head(x)
        return output


class Decoder1d(nn.Module):
    def __init__(self, channels: int = 4, depth: int = 3) -> None:
        super().__init__()
        self.channels = channels
        sizes = [channels, *[2 * channels] * (depth - 1), 1]
        # Crops 6 outputs per end: 4 from the circular padding and 2 from the kernel overhang.
        self.deconv = nn.ModuleList(nn.ConvTranspose1d(a, b, 8, 4, 6) for a, b in pairwise(sizes))

    def forward(self, inputs: Tensor) -> Tensor:
        x = inputs.view(len(inputs), -1, self.channels).transpose(1, 2)
        for layer in self.deconv:
            x = layer(
                functional.pad(functional.leaky_relu(x, LEAKY_RELU_SLOPE), (1, 1), "circular")
            )
        return x.flatten(0, 1)


class Decoder2d(nn.Module):
    def __init__(
        self, inputs: int = 1, seed: Sequence[int] = (16, 8), channels: int = 32, depth: int = 3
    ) -> None:
        super().__init__()
        self.seed = (*seed, channels)
        self.dense = nn.Linear(inputs, seed[0] * seed[1] * channels)
        sizes = [*[channels] * depth, 1]
        self.deconv = nn.ModuleList(nn.ConvTranspose2d(a, b, 8, 4, 6) for a, b in pairwise(sizes))

    def forward(self, inputs: Tensor) -> Tensor:
        x: Tensor = self.dense(inputs).view(-1, *self.seed).permute(0, 3, 1, 2)
        for layer in self.deconv:
            x = functional.pad(functional.leaky_relu(x, LEAKY_RELU_SLOPE), (1, 1, 0, 0), "circular")
            x = layer(torch.cat([x[:, :, :1], x, x[:, :, -1:]], 2))
        return x.flatten(0, 2)
