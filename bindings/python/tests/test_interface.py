"""What a model says of itself, editing and pickling. These need only NumPy."""

import copy
import pickle

import numpy as np
import pytest
import wgnn


@pytest.fixture
def session(fixtures):
    return wgnn.Session(fixtures / "springs.safetensors", "cpu")


@pytest.fixture
def inputs(fixtures):
    return dict(np.load(fixtures / "springs.npz"))


def same(a, b):
    return list(a) == list(b) and all(np.allclose(a[name].flatten(), b[name].flatten(), atol=1e-4) for name in a)


def test_inputs_and_outputs_have_forwards_names(session, fixtures):
    assert [own.name for own in session.inputs] == ["x", "links", "w", "kind", "batch", "u"]
    assert [(own.name, own.rows, own.width) for own in session.outputs] == [
        ("classes", "nodes", 3),
        ("stress", "edges", 1),
        ("energy", "graphs", 2),
    ]
    assert (session.inputs[3].type, session.inputs[3].limit) == ("int64", 5) and "wgnn.python" in session.metadata
    graph, answers = wgnn.Graph.load(fixtures / "springs.npz", model=session), np.load(fixtures / "springs-answers.npz")
    assert same(session.run(graph), answers)
    assert np.allclose(session.run_nodes(graph, [4], output="classes"), answers["classes"][4], atol=1e-4)
    with pytest.raises(wgnn.InputError, match="(?=.*links)(?=.*\\bw\\b)(?=.*kind)(?=.*\\bu\\b)"):
        session.run(x=np.zeros((3, 4)))


def test_edges_are_added_and_removed_under_forwards_names(session, inputs):
    graph = session.graph(**inputs)
    edited = graph.add_edges([[0, 3], [3, 1]], "links", w=[0.5, 2]).remove_edges(inputs["links"][:, :1], "links")
    links, w = np.hstack([inputs["links"], [[0, 3], [3, 1]]]), np.append(inputs["w"], [0.5, 2])
    kept = (links != links[:, :1]).any(axis=0)
    assert same(session.run(edited), session.run(**inputs | {"links": links[:, kept], "w": w[kept]}))
    assert (graph.num_nodes, graph.num_edges, graph.num_graphs, edited.num_edges) == (12, 30, 3, kept.sum())
    with pytest.raises(wgnn.InputError, match="their rows of `w`"):
        graph.add_edges([[0], [1]])
    with pytest.raises(wgnn.InputError, match="2 × E"):
        graph.remove_edges([[0, -1], [1, 1]])


class Service(wgnn.Session):
    def __init__(self, path, owner):
        super().__init__(path, "reference", reorder=True)
        self.owner = owner


def test_sessions_and_graphs_are_pickled(session, inputs, fixtures, tmp_path):
    graph, expected = session.graph(**inputs), session.run(**inputs)
    for clone in (copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))):
        assert same(clone(session).run(clone(graph)), expected)
        assert clone(graph).add_edges([[0], [1]], "links", w=[1]).num_edges == 31
        service = clone(clone(Service(fixtures / "springs.safetensors", "me")))
        assert (type(service), service.owner, service.device) == (Service, "me", "reference")
    (tmp_path / "friends.csv").write_text("source,target\nada,bo\nbo,cy\n")
    assert pickle.loads(pickle.dumps(wgnn.Graph.load(tmp_path / "friends.csv"))).node_ids() == ["ada", "bo", "cy"]
    graph.save(tmp_path / "saved.npz")
    assert same(session.run(wgnn.Graph.load(tmp_path / "saved.npz")), expected) and set(graph.partition(2)) == {0, 1}


def test_an_adapter_is_opened_by_its_id(fixtures):
    first = wgnn.adapters()[0]
    assert wgnn.Session(fixtures / "springs.safetensors", first["id"]).device.startswith(first["name"])
    with pytest.raises(wgnn.NoAdapterError, match="no adapter has the id"):
        wgnn.Session(fixtures / "springs.safetensors", "vulkan-old-card@0")
