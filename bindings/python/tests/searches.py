"""Brute force in place of PyG's compiled searches, which need a library that is not on PyPI."""

import math
import types

import torch


def _clouds(points, ptr):
    ends = [0, len(points)] if ptr is None else ptr.tolist()
    return [range(first, end) for first, end in zip(ends, ends[1:], strict=False)]


def _nearest(x, y, ptr_x, ptr_y, most, radius=math.inf, skips_itself=False):
    pairs = []
    for points, centres in zip(_clouds(x, ptr_x), _clouds(y, ptr_y), strict=False):
        for centre in centres:
            distances = (x[points] - y[centre]).norm(dim=1)
            near = [points[at] for at in distances.argsort(stable=True) if distances[at] < radius]
            pairs += [(centre, other) for other in near if not (skips_itself and other == centre)][:most]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T


def _farthest(x, ptr, ratio, random_start):
    chosen = []
    for points in _clouds(x, ptr):
        least, at = torch.full((len(points),), math.inf), int(torch.randint(len(points), ())) * random_start
        for _ in range(int((torch.tensor(float(len(points))) * ratio).ceil())):
            chosen.append(points[at])
            least = least.minimum((x[points] - x[points[at]]).square().sum(1))
            at = int(least.argmax())
    return torch.tensor(chosen)


def _outside_torch(search):
    def call(*arguments):
        with torch._C.DisableTorchFunction():
            return search(*arguments)

    return call


OPERATIONS = types.SimpleNamespace(
    knn=_outside_torch(lambda x, y, ptr_x, ptr_y, k, *_: _nearest(x, y, ptr_x, ptr_y, k)),
    radius=_outside_torch(lambda x, y, ptr_x, ptr_y, r, most, _, skips: _nearest(x, y, ptr_x, ptr_y, most, r, skips)),
    fps=_outside_torch(_farthest),
)
