"""Small models for the tests. Environment variables make the changes that a test needs."""

import os

import torch
import torch.nn.functional as F
from torch import nn

CHANGE = os.environ.get("CHANGE", "")


class Block(nn.Module):
    def __init__(self, change):
        super().__init__()
        mode = "reflect" if change == "padding" else "zeros"
        self.conv = nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode=mode)
        self.norm = nn.BatchNorm2d(8, eps=1e-6 if change == "epsilon" else 1e-5)
        self.act = nn.ReLU6() if change == "activation" else nn.ReLU(inplace=True)

    def forward(self, x):
        return x + self.act(self.norm(self.conv(x)))


class Refactored(Block):
    def forward(self, x):
        y = self.norm(self.conv(x.contiguous(memory_format=torch.channels_last)))
        return torch.add(y.clamp(min=0), x)


class Net(nn.Module):
    def __init__(self, change=CHANGE):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.first = Block("")
        self.second = (Refactored if change == "refactor" else Block)(change)
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        x = self.second(self.first(F.max_pool2d(self.stem(image), 2)))
        return {"logits": self.head(x.mean((2, 3))), "maps": [x, F.interpolate(x, scale_factor=2)]}


def renamed():
    return nn.Sequential(Net())


class Transformer(nn.Module):
    def __init__(self, change=CHANGE):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        eps = 1e-6 if change == "epsilon" else 1e-5
        activation = nn.GELU("tanh") if change == "activation" else "gelu"
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, activation, eps, batch_first=True)

    def forward(self, tokens):
        return self.layer(self.embed(tokens))


class Detector(nn.Module):
    """Keeps the best boxes, of which many tie, so that rounding decides their order."""

    def __init__(self, change=CHANGE):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), Block(change), nn.Conv2d(8, 5, 1))

    def forward(self, images):
        results = []
        for found in self.features(images).flatten(2):
            scores = torch.cat([found[0], found[0] * 3.3 / 3.3]).sigmoid()
            boxes = torch.cat([found[1:], -found[1:]], 1).T
            kept = scores.argsort(descending=True)[:300]
            results.append({"boxes": boxes[kept], "scores": scores[kept], "cells": kept})
        return results


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def ending_in(function):
    return nn.Sequential(nn.Linear(4, 4), Then(function), nn.Tanh())


def spectrum(change=CHANGE):
    """Its output is complex. The changes leave the real part as it is."""
    endings = {"": lambda z: z, "conjugate": torch.conj, "real": torch.real}
    return nn.Sequential(nn.Linear(8, 8), Then(torch.fft.fft), Then(endings[change]))


def with_an_unknown_op():
    return ending_in(torch.special.i1)


def broken():
    raise RuntimeError("no such checkpoint")


def crashing():
    return ending_in(lambda x: os.abort())
