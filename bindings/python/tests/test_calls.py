"""Single calls in the forms that people write. A function's arguments name the fields that it takes."""

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, assert_same, taken_by
from models import batch_of
from torch_geometric.utils import scatter

TABLE = torch.arange(24.0).view(6, 4)


def by_keyword(x, pos, edge_index):
    sums = torch.zeros_like(input=pos).index_add(dim=0, index=edge_index[1], source=pos[edge_index[0]])
    return (
        torch.cat(tensors=[torch.relu(input=x), sums], axis=1),
        torch.stack(tensors=[x, -x], axis=1).sum(axis=2, keepdims=True),
        torch.softmax(x.view(-1, 2, 4), axis=2),
        x.masked_fill(value=2.0, mask=x > 0),
        torch.lerp(weight=0.25, end=x * x, input=x),
        torch.where(other=x, input=-x, condition=x > 0) + x.where(other=1.0, condition=x < 0),
        torch.max(input=x, other=-x).max(axis=1, keepdims=True).values,
        torch.matmul(other=TABLE[:3], input=pos),
        torch.linalg.vector_norm(x=x, dim=1),
        F.pairwise_distance(x1=x, x2=x.flip(1), p=1),
    )


def in_place(x, pos):
    y, out = x * 2, torch.zeros(len(x), 8)
    y[:, 0] += 1
    y[:, 2:][:, :3] *= pos
    out[:, :3] += pos
    out[:, 4:].copy_(x[:, :1])
    return y, out, torch.empty_like(x).copy_(torch.as_tensor(x, dtype=torch.float32))


def rounded(x, z):
    tenths, whole = (z + 1) / 10, z * 7 - 20
    return (
        *(whole % 3, whole // 3, whole % -3, 50 // (z + 1), 50 % (z + 1)),
        *(x % 0.7, x // 0.7, tenths // 0.1),
        *(torch.div(whole, 3, rounding_mode=mode) for mode in ("floor", "trunc")),
    )


def checks_its_input(x, edge_index):
    assert (edge_index[0] >= 0).all()
    assert len(x[x[:, 0] > 99]) == 0
    return x + 1, None


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    "function",
    [
        by_keyword,
        in_place,
        rounded,
        checks_its_input,
        lambda x: x.masked_fill(x < 0.5, -torch.inf).amax(dim=1).nan_to_num(neginf=0),
        lambda x: x.pow((x * 2).floor().clamp(0, 3)),
        lambda edge_attr, edge_index: edge_attr.relu(),
        lambda edge_attr: edge_attr.relu(),
        lambda x, edge_index: edge_index[1].bincount(minlength=len(x)),
        lambda x, batch: scatter(x, batch, dim_size=batch.max() + 1)[:, :1].squeeze(),
        lambda x, batch, batch_size: pyg.global_mean_pool(x, batch, batch_size),
        lambda data: pyg.global_max_pool(data.clone().to("cpu").x, data.batch, data.num_graphs),
        lambda x, batch: pyg.global_add_pool(x, batch).std(dim=0),
    ],
)
def test_a_call_gives_pytorchs_answer_on_other_graphs(function, path):
    wgnn.export(Calls(function), taken_by(function, batch_of([9, 12], 1)), path)
    for sizes, device in (([30, 5, 8], "gpu"), ([30, 5, 8], "cpu"), ([7], "cpu")):
        arguments = taken_by(function, batch_of(sizes, 2))
        expected = function(*arguments)
        if not isinstance(expected, torch.Tensor) or expected.isfinite().all():
            assert_same(wgnn.Session(path, device).run(*arguments), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_field_is_truncated_though_the_example_held_whole_numbers(dtype, path):
    def looks_up(z, edge_index):
        return F.embedding(z.long()[:, 1], TABLE), TABLE[z[:, 0].long()[edge_index[0]]]

    def truncates(z):
        return z.long() * 1.0

    z, edge_index = torch.tensor([[0, 1], [2, 3], [4, 5]], dtype=dtype), torch.tensor([[0, 2], [1, 1]])
    wgnn.export(Calls(truncates), (z,), path)
    assert_same(wgnn.Session(path).run(z - 2.5), truncates(z - 2.5))
    wgnn.export(Calls(looks_up), (z, edge_index), path)
    assert_same(wgnn.Session(path).run(5 - z, edge_index), looks_up(5 - z, edge_index))
    with pytest.raises(wgnn.InputError, match="expected a whole number"):
        wgnn.Session(path).run(z / 2, edge_index)


def test_an_assert_in_pyg_is_no_branch(path, monkeypatch):
    """PyG's own code is known by its file."""
    source = path.with_name("checked.py")
    source.write_text("def checked(x):\n    assert x.isfinite().all()\n    return x\n")
    exec(compile(source.read_text(), str(source), "exec"), scope := {})
    monkeypatch.setattr("wgnn._export.places.PYG", str(source))
    wgnn.export(Calls(lambda x: scope["checked"](x) + 1), (torch.ones(3, 2),), path)
    assert_same(wgnn.Session(path).run(torch.zeros(4, 2)), torch.ones(4, 2))


def test_tensors_come_back_where_asked_and_new_arguments_go_by_their_own_names(path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.GCNConv(4, 2)

        def forward(self, h, edge_index, w):
            out = self.conv(h, edge_index, w)
            return {"scores": out, "best": out.amax(dim=1)}

    model, edges = Model().eval(), torch.randint(9, (2, 30))
    h, w = torch.randn(9, 4), torch.rand(30)
    wgnn.export(model, (h, edges, w), path)
    session = wgnn.Session(path, returns="torch")
    graph = session.graph(h, edges, w)
    for result in (session.run(graph, h=-h, w=2 * w), session.run(-h, edges, 2 * w)):
        torch.testing.assert_close(result, model(-h, edges, 2 * w))
    with pytest.raises(wgnn.InputError, match="exported without `x`"):
        session.run(graph, x=h)
