"""These need only NumPy, and run where PyTorch is not installed."""

import json
import sys
import threading

import numpy as np
import pytest
import wgnn


def close(actual, expected):
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", ["auto", "cpu", "gpu", "reference"])
def test_fields_in_any_layout_give_pygs_answer(device, fixtures):
    fields, expected = dict(np.load(fixtures / "graph.npz")), np.load(fixtures / "models" / "gat-edges.npy")
    session = wgnn.Session(fixtures / "models" / "gat-edges.safetensors", device)
    assert close(session.run(**fields), expected)
    fields |= {"x": np.asfortranarray(fields["x"], dtype=">f8"), "edge_index": fields["edge_index"].astype(np.uint16)}
    assert close(session.run(wgnn.Graph(**fields)), expected)
    assert close(session.run(wgnn.Graph.load(fixtures / "graph.npz")), expected)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_that_changed_in_place_is_never_taken_for_the_old_one(device, order, fixtures):
    model, random = fixtures / "models" / "gcn.safetensors", np.random.default_rng(1)
    x, edges = random.random((900, 6), dtype=np.float32), random.integers(0, 900, (2, 140_000)).copy(order=order)
    session = wgnn.Session(model, device)
    before = session.run(x=x, edge_index=edges)
    assert np.array_equal(session.run(x=x, edge_index=edges.copy()), before)
    for array, place in [(edges, (0, 77_777)), (edges, (1, 139_999)), (edges, (1, 1)), (x, (899, 5))]:
        array[place] = (array[place] + 450) % 900
        after = session.run(x=x, edge_index=edges)
        assert np.array_equal(after, wgnn.Session(model, device).run(x=x, edge_index=edges))
        assert not np.array_equal(after, before)
        before = after
    edges[1, 5] += 2**32
    with pytest.raises(wgnn.InputError, match="edge 5: target node .* is out of range"):
        session.run(x=x, edge_index=edges)


def test_new_fields_on_a_kept_graph_leave_that_graph_as_it_was(fixtures):
    fields, expected = dict(np.load(fixtures / "graph.npz")), np.load(fixtures / "models" / "gat-edges.npy")
    session, graph = wgnn.Session(fixtures / "models" / "gat-edges.safetensors"), wgnn.Graph(**fields)
    new = {"x": fields["x"][::-1], "edge_attr": fields["edge_attr"][::-1]}
    assert close(session.run(graph, **new), session.run(**fields | new))
    assert close(session.run(graph), expected)
    for named, cause in [({"x": fields["x"][1:]}, "one per node"), ({"edge_index": [[0], [1]]}, "a new graph")]:
        with pytest.raises(wgnn.InputError, match=cause):
            session.run(graph, **named)


def test_typed_fields_come_in_dictionaries(fixtures):
    fields = {}
    for key, array in np.load(fixtures / "typed.npz").items():
        name, *kind = key.split(".")
        fields.setdefault(f"{name}_dict", {})[kind[0] if len(kind) == 1 else tuple(kind)] = array
    session = wgnn.Session(fixtures / "models" / "typed-hgt.safetensors")
    assert close(session.run(**fields), np.load(fixtures / "models" / "typed-hgt.npy"))


def test_bad_input_names_its_cause(fixtures, tmp_path):
    session, x = wgnn.Session(fixtures / "models" / "gcn.safetensors"), np.ones((3, 6))
    for call, cause in [
        (lambda: session.run(x=x, edge_index=[[0], [3]]), "target node 3 is out of range"),
        (lambda: session.run(x=x, edge_index=[[0.5], [1]]), "expected a whole number"),
        (lambda: session.run(x=x[:, :2], edge_index=[[0], [1]]), "expected an input 6 wide"),
        (lambda: session.run(x=x * np.nan, edge_index=[[0], [1]]), "expected a finite number"),
        (lambda: session.run(x="text", edge_index=[[0], [1]]), "x: expected real numbers"),
        (lambda: session.run(x=x), "expected `edge_index`"),
        (lambda: session.run(x), "fields by name"),
        (lambda: wgnn.Session(tmp_path / "missing.safetensors"), "missing.safetensors"),
        (lambda: wgnn.Session(b"no model"), "safetensors"),
        (lambda: wgnn.Session(bytearray(b"no model")), "safetensors"),
        (lambda: wgnn.Session(None), "expected a path or bytes"),
        (lambda: wgnn.tune("spmm", budget=-1), "budget"),
    ]:
        with pytest.raises(wgnn.InputError, match=cause):
            call()
    with pytest.raises(wgnn.Error, match="no such card"):
        wgnn.Session(fixtures / "models" / "gcn.safetensors", "no such card")


def test_an_unused_weight_is_a_warning(fixtures, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format": 1, "layers": [{"type": "ReLU"}]}))
    with pytest.warns(UserWarning, match="no layer reads these weights.*_0.lin.weight"):
        wgnn.Session(tmp_path / "model.json", weights=fixtures / "models" / "gcn.safetensors")


def test_other_threads_run_while_a_model_does(fixtures):
    session = wgnn.Session(fixtures / "models" / "gat.safetensors", "reference")
    graph, order = wgnn.Graph.load("uniform:nodes=20000,edges=400000,features=6"), []
    worker = threading.Thread(target=lambda: (session.run(graph), order.append("model")))
    # Now a thread gives way only by choice, so this one goes on before the worker ends only if `run` lets it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        order.append("other")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["other", "model"]


def test_adapters_are_listed_and_tuned(fixtures, tmp_path):
    assert {"identity", "driver", "capabilities", "shipped_entries"} <= set(wgnn.adapters()[0])
    graph = wgnn.Graph.load("uniform:nodes=300,edges=2000,features=6")
    (entry,) = wgnn.tune("map", 8, graph, budget=30, database=tmp_path)
    assert (entry["op"], entry["width"]) == ("map", 8)
    session = wgnn.Session(fixtures / "models" / "no-operations.safetensors", "gpu", database=tmp_path)
    session.tune(wgnn.Graph.load("grid:nodes=20000,features=32"), budget=30)
    (stored,) = tmp_path.glob("*.json")
    assert len(json.loads(stored.read_text())["entries"]) == 2


def test_chosen_nodes_and_a_memory_limit(fixtures):
    path, expected = fixtures / "models" / "gcn.safetensors", np.load(fixtures / "models" / "gcn.npy")
    session, graph = wgnn.Session(path, "gpu", memory_limit="8KiB"), wgnn.Graph.load(fixtures / "graph.npz")
    assert close(session.run(graph), expected)
    session, mask = wgnn.Session(path, "gpu"), np.arange(len(expected)) % 3 == 0
    assert close(session.run_nodes(graph, mask), expected[mask])
    assert close(session.run_nodes(graph, [7, 2], batch_size=1, cache="1MiB"), expected[[7, 2]])
    assert session.feature_traffic()["moved_bytes"] == 0
    assert session.run_nodes(graph, [7], fan_out=[2, -1], seed=1).shape == (1, expected.shape[1])
    for call, cause in [
        (lambda: session.run_nodes(graph, [-1]), "nodes: expected row numbers"),
        (lambda: session.run_nodes(graph, [10**6]), "out of range"),
        (lambda: session.run_nodes(graph, [1], fanout=[2]), "fanout: there is no such setting"),
        (lambda: wgnn.Session(path, "gpu", memory_limit=100).run(graph), "would do"),
    ]:
        with pytest.raises(wgnn.InputError, match=cause):
            call()


def test_a_graph_is_read_with_the_commands_flags(tmp_path):
    (tmp_path / "edges.csv").write_text("3,1\n1,2\n")
    assert wgnn.Graph.load(tmp_path / "edges.csv", ids="from-1", undirected=True).node_ids() == ["1", "2", "3"]
    with pytest.raises(wgnn.InputError, match="ids: expected from_0"):
        wgnn.Graph.load(tmp_path / "edges.csv", ids=1)


def test_several_devices_give_one_devices_answer(fixtures):
    path, expected = fixtures / "models" / "gcn.safetensors", np.load(fixtures / "models" / "gcn.npy")
    session = wgnn.Session(path, "cpu,cpu", strategy="graph")
    assert session.device == "2 × cpu" and close(session.run(wgnn.Graph.load(fixtures / "graph.npz")), expected)
    with pytest.raises(wgnn.InputError, match="strategy: expected auto"):
        wgnn.Session(path, "cpu,cpu", strategy="rows")
