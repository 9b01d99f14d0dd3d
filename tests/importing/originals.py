"""Modules as people write them, each with the input that it takes."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

IDS = {"shape": [9], "dtype": "int64"}


class Custom(nn.Module):
    """A module made of a `forward` and its members."""

    def __init__(self, run, **members):
        super().__init__()
        self.run = run
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.run(self, *inputs)


class LeNet(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(16 * 5 * 5, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), (2, 2))
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = x.view(-1, math.prod(x.size()[1:]))
        x = F.relu(self.fc1(x))
        return self.fc3(F.relu(self.fc2(x)))


class MnistExample(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout2d(0.3)
        )
        self.pool = nn.MaxPool2d(2, 2)
        self.fc = nn.Linear(8 * 7 * 7, 10)

    def forward(self, x):
        x = self.pool(self.pool(self.conv(x)))
        x = F.dropout(x.view(x.size(0), -1), 0.2, training=self.training)
        return F.log_softmax(self.fc(x), dim=1)


class DoubleConv(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(before, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)
        )

    def forward(self, x):
        return self.conv(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.ups, self.downs = nn.ModuleList(), nn.ModuleList([DoubleConv(3, 4), DoubleConv(4, 8)])
        for width in (8, 4):
            self.ups.extend([nn.ConvTranspose2d(2 * width, width, 2, 2), DoubleConv(2 * width, width)])
        self.bottom, self.head = DoubleConv(8, 16), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for index in (0, 2):
            skip = skips.pop()
            x = F.interpolate(self.ups[index](x), size=skip.shape[2:], mode="bilinear", align_corners=False)
            x = self.ups[index + 1](torch.cat((skip, x), dim=1))
        return self.head(x)


class OwnNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), None

    def forward(self, x):
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, 1e-5)


class CausalAttention(nn.Module):
    def __init__(self, width, fused):
        super().__init__()
        self.fused = fused
        self.c_attn, self.c_proj, self.drop = (
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
            nn.Dropout(0.1),
        )
        self.register_buffer("bias", torch.tril(torch.ones(16, 16)).view(1, 1, 16, 16))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (each.view(B, T, 2, C // 2).transpose(1, 2) for each in self.c_attn(x).split(C, dim=2))
        if self.fused:
            y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 if self.training else 0, is_causal=True)
        else:
            att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
            att = att.masked_fill(self.bias[:, :, :T, :T] == 0, float("-inf"))
            y = self.drop(F.softmax(att, dim=-1)) @ v
        return self.c_proj(y.transpose(1, 2).contiguous().view(B, T, C))


class GptBlock(nn.Module):
    def __init__(self, width, fused):
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = OwnNorm(width), CausalAttention(width, fused), OwnNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Gpt(nn.Module):
    def __init__(self, fused=False):
        super().__init__()
        blocks = nn.ModuleList(GptBlock(8, fused) for _ in range(3))
        self.transformer = nn.ModuleDict(
            {"wte": nn.Embedding(20, 8), "wpe": nn.Embedding(16, 8), "h": blocks}
        )
        self.lm_head = nn.Linear(8, 20, bias=False)
        self.transformer.wte.weight = self.lm_head.weight

    def forward(self, idx):
        positions = torch.arange(0, idx.size(1), dtype=torch.long, device=idx.device)
        x = self.transformer.wte(idx) + self.transformer.wpe(positions)
        for block in self.transformer.h:
            x = block(x)
        return self.lm_head(x)


class Positions(nn.Module):
    def __init__(self, width):
        super().__init__()
        angles = torch.arange(5000)[:, None] * torch.exp(
            torch.arange(0, width, 2) * (-math.log(10000.0) / width)
        )
        pe = torch.zeros(5000, 1, width)
        pe[:, 0, 0::2], pe[:, 0, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("pe", pe)

    def forward(self, x):
        return x + self.pe[: x.size(0)]


class TimeFirstTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Embedding(20, 8, padding_idx=0), Positions(8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0.2, "gelu")
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(8, 3)

    def forward(self, ids):
        x = self.positions(self.embed(ids.t()) * math.sqrt(8))
        mask = nn.Transformer.generate_square_subsequent_mask(len(x)).to(x.device)
        return self.head(self.encoder(x, mask, src_key_padding_mask=ids == 19).mean(0))


class DropPath(nn.Module):
    def forward(self, x):
        if not self.training:
            return x
        return x * x.new_empty((x.shape[0],) + (1,) * (x.ndim - 1)).bernoulli_(0.75).div_(0.75)


class VitBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.drop_path = nn.LayerNorm(8), nn.Linear(8, 24), DropPath()
        self.gamma = nn.Parameter(1e-4 * torch.ones(8))

    def forward(self, x):
        B, N, C = x.shape
        qkv = self.qkv(self.norm(x)).reshape(B, N, 3, 2, C // 2).permute(2, 0, 3, 1, 4)
        q, k, v = qkv.unbind(0)
        attention = (torch.einsum("bhid,bhjd->bhij", q, k) / 2).softmax(-1)
        return x + self.drop_path(self.gamma * (attention @ v).transpose(1, 2).reshape(B, N, C))


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 4, 4)
        self.token, self.position = nn.Parameter(torch.zeros(1, 1, 8)), nn.Parameter(torch.randn(1, 9, 8))
        self.blocks = nn.Sequential(VitBlock(), VitBlock())

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        x += self.position[:, : x.shape[1]]
        return self.blocks(x)[:, 0]


def recurrent(self, x):
    zeros = torch.zeros(4, x.size(0), 5).to(x.device)
    out, (hidden, _) = self.lstm(x.permute(1, 0, 2), (zeros, zeros))
    return self.fc(torch.cat((hidden[-2, :, :], hidden[-1]), dim=1) + out[-1])


def unrolled(self, x):
    hidden = x.new_zeros(len(x), 4)
    for step in range(x.shape[1]):
        hidden = self.cell(x[:, step], hidden)
    return hidden


def decodes(self, x):
    outputs, state = torch.zeros(3, len(x), 4, device=x.device), None
    for step in range(3):
        state = self.cell(x, state)
        outputs[step] = state[0]
    return torch.stack([outputs[0], outputs.sum(0)]).transpose(0, 1)


def boxes(self, x):
    y = self.conv(x)
    y[:, :2] = y[:, :2].sigmoid()
    y[:, 3] += 1
    y[..., -1] = 0
    y[y < -1] = -1
    return y


def variational(self, x):
    mu, logvar = self.encode(x.flatten(1)).chunk(2, dim=-1)
    std = torch.exp(0.5 * logvar)
    return torch.sigmoid(self.decode(mu + torch.randn_like(std) * std)).view(-1, 2, 3), mu, logvar


def in_turns(self, x):
    for conv, norm in zip(self.convs, self.norms, strict=True):
        x = F.leaky_relu(norm(conv(x)), 0.2)
    return x.max(dim=2)[0]


def text_cnn(self, ids):
    x = self.embed(ids).unsqueeze(1)
    maps = [F.relu(conv(x)).squeeze(3) for conv in self.convs]
    return torch.cat([F.max_pool1d(each, each.shape[2]).squeeze(2) for each in maps], 1)


def attends(self, x, memory):
    values, weights = self.attention(x.transpose(0, 1), *[memory.transpose(0, 1)] * 2)
    return values.transpose(0, 1), weights


def unpools(self, x):
    pooled, indices = self.pool(x)
    return self.unpool(self.conv(pooled), indices, output_size=x.shape[2:])


def frozen_features(self, x):
    with torch.no_grad():
        x = self.features(x)
    return self.head(x)


class PaddedConv(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(F.pad(x, [0, 1, 0, 1]), self.weight, self.bias, self.stride)


class ActivatedNorm(nn.BatchNorm2d):
    def forward(self, x):
        return F.relu(super().forward(x))


def arm():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def twice_in_a_row():
    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.Tanh(), layer)


def under_two_names():
    layer = nn.Linear(4, 4)
    return Custom(lambda self, x: self.net(x), first=layer, net=nn.Sequential(layer, nn.ReLU()))


def normalizing():
    module = Custom(lambda self, x: self.conv((x - self.mean) / self.std), conv=nn.Conv2d(3, 2, 1))
    module.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
    module.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)
    return module


ORIGINALS = {
    "lenet": (LeNet, [1, 32, 32]),
    "mnist": (MnistExample, [1, 28, 28]),
    "unet": (UNet, [3, 8, 8]),
    "gpt": (Gpt, IDS),
    "fused gpt": (lambda: Gpt(fused=True), IDS),
    "time-first transformer": (TimeFirstTransformer, IDS),
    "vit": (Vit, [3, 8, 8]),
    "time-first lstm": (
        lambda: Custom(
            recurrent, lstm=nn.LSTM(3, 5, 2, dropout=0.3, bidirectional=True), fc=nn.Linear(10, 2)
        ),
        [6, 3],
    ),
    "gru": (
        lambda: Custom(lambda self, x: self.gru(x)[1].squeeze(0), gru=nn.GRU(3, 5, batch_first=True)),
        [6, 3],
    ),
    "cell": (lambda: Custom(unrolled, cell=nn.GRUCell(2, 4)), [3, 2]),
    "filled step by step": (lambda: Custom(decodes, cell=nn.LSTMCell(2, 4)), [2]),
    "assignments": (lambda: Custom(boxes, conv=nn.Conv1d(2, 5, 1)), [2, 4]),
    "subclasses": (lambda: nn.Sequential(PaddedConv(3, 4, 3, 2), ActivatedNorm(4, momentum=0.3)), [3, 8, 8]),
    "head of the table": (
        lambda: Custom(
            lambda self, ids: F.linear(self.embed(ids), self.embed.weight), embed=nn.Embedding(20, 4)
        ),
        IDS,
    ),
    "vae": (lambda: Custom(variational, encode=nn.Linear(6, 4), decode=nn.Linear(2, 6)), [2, 3]),
    "lists in turns": (
        lambda: Custom(
            in_turns,
            convs=nn.ModuleList([nn.Conv1d(2, 4, 3), nn.Conv1d(4, 5, 3)]),
            norms=nn.ModuleList([nn.BatchNorm1d(4), nn.BatchNorm1d(5)]),
        ),
        [2, 9],
    ),
    "text cnn": (
        lambda: Custom(
            text_cnn,
            embed=nn.Embedding(20, 6),
            convs=nn.ModuleList(nn.Conv2d(1, 4, (k, 6)) for k in (2, 3, 4)),
        ),
        IDS,
    ),
    "cross attention": (
        lambda: Custom(attends, attention=nn.MultiheadAttention(4, 2, 0.1)),
        [[5, 4], [7, 4]],
    ),
    "seq2seq": (
        lambda: Custom(
            lambda self, a, b: self.net(a, b), net=nn.Transformer(4, 2, 1, 2, 8, batch_first=True)
        ),
        [[5, 4], [7, 4]],
    ),
    "unpooling": (
        lambda: Custom(
            unpools,
            pool=nn.MaxPool2d(2, return_indices=True),
            conv=nn.Conv2d(2, 2, 1),
            unpool=nn.MaxUnpool2d(2),
        ),
        [2, 5, 5],
    ),
    "siamese": (
        lambda: Custom(lambda self, a, b: F.pairwise_distance(self.arm(a), self.arm(b)), arm=arm()),
        {"left": [4], "right": [4]},
    ),
    "no_grad": (lambda: Custom(frozen_features, features=arm(), head=nn.Linear(3, 2)), [4]),
    "centred": (lambda: Custom(lambda self, x: self.net(x - x.mean()), net=arm()), [4]),
    "matrices": (
        lambda: Custom(
            lambda self, x: torch.mm(torch.mm(x, self.params[0]), self.params[1]) + self.bias,
            params=nn.ParameterList([weight(4, 5), weight(5, 2)]),
            bias=weight(2),
        ),
        [4],
    ),
    "scalar": (lambda: Custom(lambda self, x: 1 - x / self.scale.exp(), scale=weight()), [3, 4]),
    "own linear": (
        lambda: Custom(lambda self, x: F.linear(F.normalize(x), F.normalize(self.w)), w=weight(3, 4)),
        [4],
    ),
    "time distributed": (
        lambda: Custom(lambda self, x: self.net(x.reshape(-1, 4)).view(len(x), 5, -1).sum(1), net=arm()),
        [5, 4],
    ),
    "twice in a row": (twice_in_a_row, [4]),
    "under two names": (under_two_names, [4]),
    "never called": (
        lambda: Custom(lambda self, x: self.net(x), net=arm(), spare=nn.Sequential(nn.BatchNorm1d(3), arm())),
        [4],
    ),
    "lone linear": (lambda: nn.Linear(4, 2), [3, 4]),
    "averaging norm": (lambda: nn.Sequential(nn.BatchNorm1d(4, momentum=None)), [4]),
    "collected": (lambda: Custom(lambda self, x: torch.cat([torch.tensor([]), x, -x], -2)), [3, 4]),
    "buffers": (normalizing, [3, 4, 4]),
    "parametrized": (
        lambda: nn.Sequential(
            parametrizations.weight_norm(nn.Linear(4, 4)), parametrizations.spectral_norm(nn.Linear(4, 2))
        ),
        [4],
    ),
    "functions": (
        lambda: Custom(
            lambda self, x: torch.stack(
                [
                    F.pad(x, (1, 0))[..., :-1].clamp(min=-1).abs().sqrt(),
                    torch.where(x > 0, x, 0.1 * x).flip(1).roll(1, 2),
                    F.avg_pool2d(x, 3, 1, 1) * x.std(1, keepdim=True) - x.amax((2, 3), keepdim=True),
                    torch.max(x, -x) ** 2 + x[:, :1].repeat(1, 2, 1, 1) + x.norm(dim=1)[:, None].expand_as(x),
                    F.gelu(x).cumsum(-1) * F.adaptive_avg_pool2d(x, 1).sigmoid() * (x > 0).float(),
                ],
                dim=-1,
            )
        ),
        [2, 4, 4],
    ),
}
