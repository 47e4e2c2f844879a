"""Small modules that between them hold every layer that only the graph engine takes."""

import torch
from torch import nn
from torch.nn import functional

from tests.networks.test_modules import Custom


def dense(*middle, width=6):
    return nn.Sequential(nn.Linear(4, width), *middle, nn.LazyLinear(3)), (4,)


def applying(function):
    return Custom(lambda p, x: function(x))


def images(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3)), (2, 3, 4)


def sequences(forward, **parts):
    return nn.Sequential(Custom(forward, **parts), nn.Flatten(), nn.LazyLinear(3)), (3, 4)


def recurrent(kind, **settings):
    return sequences(lambda p, x: p.layer(x)[0], layer=kind(4, 3, batch_first=True, **settings))


def cells(p, x):
    h, state = None, None
    for step in x.unbind(1):
        h, state = p.gru(step, h), p.lstm(step, state)
    return torch.cat([h, *state], 1)


def written_out_attention(p, x):
    token = torch.linspace(-1, 1, 4, dtype=x.dtype).expand(len(x), 1, 4)
    query, key, value = p.project(torch.cat([token, x], 1)).chunk(3, -1)
    scores = query @ key.transpose(1, 2) / 2
    return scores.masked_fill(torch.eye(4, dtype=torch.bool), -torch.inf).softmax(-1) @ value


def written_out_norm(x):
    deviations = x - x.mean(-1, keepdim=True)
    return deviations / (deviations.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()


LAYERS = {
    "gelu": lambda: dense(nn.GELU(), nn.Linear(6, 5), nn.GELU("tanh")),
    "silu": lambda: dense(nn.SiLU(), nn.Linear(6, 5), nn.ReLU()),
    "elu": lambda: dense(nn.ELU(0.7), nn.Linear(6, 5), nn.SELU()),
    "prelu": lambda: dense(nn.PReLU(6), nn.Mish()),
    "softplus": lambda: dense(nn.Softplus(), nn.Linear(6, 5), nn.Hardsigmoid()),
    "hard swish": lambda: dense(applying(lambda x: 4 * x), nn.Hardswish()),
    "sign": lambda: dense(applying(lambda x: x.sign() * 0.1 + x)),
    "product": lambda: dense(applying(lambda x: x[:, :3] * x[:, 3:].sigmoid() + x[:, :3].abs())),
    "quotient": lambda: dense(applying(lambda x: x[:, :3] / (1 + x[:, 3:] * x[:, 3:]))),
    "powers": lambda: dense(applying(lambda x: (1 + x.exp()).log() + x**3 - x.sum(1, True).erf())),
    "softmax": lambda: dense(nn.Softmax(1), nn.Linear(6, 5), nn.LogSoftmax(1)),
    "layer norm": lambda: dense(nn.LayerNorm(6), nn.ReLU()),
    "written-out norm": lambda: dense(applying(written_out_norm)),
    "group norm": lambda: images(nn.Conv2d(2, 4, 2), nn.GroupNorm(2, 4), nn.SiLU()),
    "pooled": lambda: images(nn.Conv2d(2, 2, 2), nn.GELU(), nn.MaxPool2d(2, 1)),
    "transposed": lambda: images(nn.ConvTranspose2d(2, 4, (2, 3), 2, (0, 1), 1, 2), nn.GELU()),
    "upsampled": lambda: images(
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(2, 1, 3, 3),
        nn.Upsample(scale_factor=(1, 2), mode="bilinear", align_corners=True),
        nn.Upsample(scale_factor=2),
        nn.SiLU(),
    ),
    "lstm": lambda: recurrent(nn.LSTM, num_layers=2, bidirectional=True),
    "gru": lambda: recurrent(nn.GRU, bias=False),
    "rnn": lambda: recurrent(nn.RNN, nonlinearity="relu", bidirectional=True),
    "cells": lambda: sequences(cells, gru=nn.GRUCell(4, 2), lstm=nn.LSTMCell(4, 2)),
    "attention": lambda: sequences(written_out_attention, project=nn.Linear(4, 12)),
    "masked heads": lambda: sequences(
        lambda p, x: p.heads(x, x, x, attn_mask=torch.eye(3, dtype=torch.bool))[0],
        heads=nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "causal": lambda: sequences(
        lambda p, x: functional.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)
    ),
    "transformer": lambda: sequences(
        lambda p, x: p.block(x),
        block=nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True),
    ),
}


def made(name, seed=0, dtype=torch.float32, rows=3):
    """Return a module whose classes meet among its rows, and those rows."""
    torch.manual_seed(seed)
    module, shape = LAYERS[name]()
    X = torch.randn(64, *shape)
    with torch.no_grad():
        means = module.eval()(X).mean(0)
        module[-1].bias -= means
    return module.to(dtype), X[:rows].to(dtype)
