"""Forks, Ctrl-C, threads, and what must not be assigned."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import wgnn

GRAPH = "planted:nodes=300,edges=2000,classes=3,features=6"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it forks or sends signals")


def described(path, *layers):
    path.write_text(json.dumps({"format": 1, "layers": layers}))
    return path


@pytest.fixture
def sage(tmp_path):
    return described(tmp_path / "sage.json", {"type": "SAGEConv", "in_channels": 6, "out_channels": 3})


def run_script(text, *arguments):
    """In a process of its own, so that what it has loaded before a fork is known."""
    start = """
        import os, signal, sys
        import numpy as np
        import wgnn

        def in_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                work()
                # As a script ends, with every object dropped and every exit handler run.
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    script = textwrap.dedent(start) + textwrap.dedent(text)
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_posix
def test_a_forked_child_works_on_the_cpu(fixtures, sage, tmp_path):
    script = """
        model, sage, text = sys.argv[1:]
        edges = np.random.default_rng(0).integers(0, 20000, (2, 500_000))
        np.savetxt(text, edges.T, fmt="%d")
        x = np.ones((20000, 6), np.float32)
        graph = wgnn.Graph(x=x, edge_index=edges, y=np.arange(20000) % 3)
        sessions = [wgnn.Session(model, "cpu"), wgnn.Session(model, "cpu,cpu", strategy="graph")]
        small = wgnn.Graph.load("uniform:nodes=100,edges=500,features=6")
        expected, expected_small = sessions[0].run(graph), sessions[1].run(small)
        trainer = wgnn.Trainer(sage, graph, "cpu", fan_out=[3], batch_size=4096)
        next(trainer)
        if not any(adapter["identity"]["class"] != "software" for adapter in wgnn.adapters()):
            sessions.append(wgnn.Session(model, "auto"))

        def work():
            for session in sessions[0], *sessions[2:], wgnn.Session(model, "cpu"):
                assert np.array_equal(session.run(graph), expected)
            assert np.array_equal(sessions[0].run(x=x, edge_index=edges), expected)
            assert np.array_equal(sessions[1].run(small), expected_small)
            rows = sessions[0].run_nodes(graph, np.arange(8), batch_size=4)
            assert np.allclose(rows, expected[:8], atol=1e-5)
            assert len(wgnn.Graph.load(text).node_ids()) == 20000
            assert next(trainer)["number"] == 2

        def work_and_fork_again():
            assert np.array_equal(sessions[0].run(graph), expected)
            in_child(work)

        in_child(work_and_fork_again)
    """
    run_script(script, fixtures / "models" / "gcn.safetensors", sage, tmp_path / "edges.txt")


@needs_posix
def test_a_forked_child_is_told_to_spawn_for_an_adapter(fixtures, sage):
    script = """
        model, sage, recipe = sys.argv[1:]
        graph = wgnn.Graph.load(recipe)
        # The driver is not loaded yet, so this child loads its own.
        in_child(lambda: wgnn.Session(model, "gpu").run(graph))
        held = [wgnn.Session(model, "gpu"), wgnn.Trainer(sage, graph, "gpu")]
        expected = held[0].run(graph)
        next(held[1])

        def work():
            for call in (
                lambda: held[0].run(graph),
                lambda: held[0].run_nodes(graph, [0]),
                lambda: next(held[1]),
                lambda: wgnn.Session(model, "gpu"),
                lambda: wgnn.Session(model, 0),
                lambda: wgnn.tune("spmm", 8, budget=1),
            ):
                try:
                    call()
                except wgnn.Error as error:
                    assert "spawn" in str(error), error
                else:
                    raise AssertionError("the adapter was used")
            held.clear()
            assert np.allclose(wgnn.Session(model, "cpu").run(graph), expected, atol=1e-4)

        in_child(work)
        assert np.array_equal(held[0].run(graph), expected)
    """
    run_script(script, fixtures / "models" / "gcn.safetensors", sage, GRAPH)


@contextmanager
def ctrl_c_within(method, delay):
    """Sends the signal `delay` seconds into the native `method`, which must itself end by `KeyboardInterrupt`.

    If the method ignored the signal, Python would raise the same exception after its return.
    """
    timer, events = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)), []

    def watch(_, event, function):
        if event.startswith("c_") and function.__qualname__ == method:
            events.append(event)
            if events == ["c_call"]:
                timer.start()

    sys.setprofile(watch)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        sys.setprofile(None)
        timer.cancel()
    assert events == ["c_call", "c_exception"]


@needs_posix
@pytest.mark.parametrize("device", ["cpu", "gpu", "reference"])
def test_ctrl_c_ends_a_long_run_and_the_session_stays_usable(device, tmp_path):
    hops = [{"type": "APPNP", "K": 1000, "alpha": 0.1}] * (4 if device == "cpu" else 1)
    session = wgnn.Session(described(tmp_path / "hops.json", *hops), device)
    large = wgnn.Graph.load("uniform:nodes=100000,edges=2000000,features=16")
    with ctrl_c_within("Session.run", 0.7):
        session.run(large)
    x = np.full((2, 16), 3, np.float32)
    assert np.allclose(session.run(x=x, edge_index=np.array([[0, 1], [1, 0]])), x, atol=1e-3)


@needs_posix
def test_ctrl_c_ends_chosen_nodes_tuning_and_an_epoch(fixtures, sage):
    model, graph = fixtures / "models" / "gcn.safetensors", wgnn.Graph.load(GRAPH)
    with ctrl_c_within("Session.run_nodes", 0.2):
        wgnn.Session(model, "cpu").run_nodes(graph, np.zeros(2_000_000, np.int64), batch_size=1)
    session = wgnn.Session(model, "gpu")
    with ctrl_c_within("Session.tune", 0.3):
        session.tune(graph, 600)
    assert np.allclose(session.run(graph), wgnn.Session(model, "cpu").run(graph), atol=1e-4)
    large = wgnn.Graph.load("planted:nodes=400000,edges=800000,classes=3,features=6")
    trainer = wgnn.Trainer(sage, large, "cpu", batch_size=1, fan_out=[2])
    with ctrl_c_within("Trainer.epoch", 0.2):
        trainer.fit()
    assert trainer.history() == []


@needs_posix
def test_a_handler_of_ctrl_c_may_use_the_trainer_and_let_it_go_on(sage):
    graph = wgnn.Graph.load("planted:nodes=8000,edges=16000,classes=3,features=6")
    whole, paused = (wgnn.Trainer(sage, graph, "cpu", epochs=1, batch_size=1, fan_out=[2]) for _ in range(2))
    seen = []
    earlier = signal.signal(signal.SIGINT, lambda *_: seen.append(paused.history()))
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        epoch = next(paused)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, earlier)
    assert seen == [[]]
    assert epoch["loss"] == next(whole)["loss"]


def test_no_attribute_is_accepted_and_ignored(fixtures, sage):
    model, graph = fixtures / "models" / "gcn.safetensors", wgnn.Graph.load(GRAPH)
    differentiator = wgnn.Differentiator(model, "cpu")
    objects = graph, wgnn.Session(model, "cpu"), wgnn.Trainer(sage, graph, "cpu"), differentiator
    objects = (*objects, differentiator.run(graph), wgnn.names(model), objects[1].inputs[0])
    classes = {own for name in wgnn.__all__ if isinstance(own := getattr(wgnn, name), type)}
    assert {type(own) for own in objects} == {own for own in classes if not issubclass(own, Exception)}
    for own in objects:
        for name in "x", "lr", "device", "output":
            with pytest.raises(AttributeError, match=name):
                setattr(own, name, 1)


def test_a_mask_has_an_entry_for_each_node(fixtures):
    session, graph = wgnn.Session(fixtures / "models" / "gcn.safetensors", "cpu"), wgnn.Graph.load(GRAPH)
    assert session.run_nodes(graph, np.arange(300) < 2).shape[0] == 2
    for length in 299, 301:
        with pytest.raises(wgnn.InputError, match=f"a mask of 300 entries, one per node, found {length}"):
            session.run_nodes(graph, np.arange(length) < 2)


def test_edge_weights_that_the_model_does_not_read_are_a_warning(fixtures):
    session = wgnn.Session(fixtures / "models" / "gcn.safetensors", "cpu")
    with pytest.warns(UserWarning, match="`edge_weight` is not used"):
        session.run(x=np.ones((2, 6), np.float32), edge_index=np.array([[0], [1]]), edge_weight=np.array([0.5]))
