"""A trained model keeps the names of its training files, and joins other files by them."""

import json
from pathlib import Path

import numpy as np
import pytest
import wgnn


def test_a_trained_model_joins_columns_by_name(tmp_path: Path) -> None:
    def graph(table: str) -> wgnn.Graph:
        (tmp_path / "x.csv").write_text(table)
        return wgnn.Graph.load(tmp_path / "edges.csv", features=tmp_path / "x.csv", labels=tmp_path / "y.csv")

    (tmp_path / "edges.csv").write_text("source,target\nu,v\nv,w\n")
    (tmp_path / "y.csv").write_text("id,label\nu,dog\nv,cat\nw,dog\n")
    layers = [{"type": "Linear", "in_features": 2, "out_features": 2}]
    (tmp_path / "model.json").write_text(json.dumps({"format": 1, "layers": layers}))
    first, path = graph("id,a,b\nu,0.5,1\nv,2,3\nw,4,5\n"), tmp_path / "trained.safetensors"
    wgnn.Trainer(tmp_path / "model.json", first, "cpu", epochs=1).fit().save(path)

    assert wgnn.names(path) == wgnn.Names({"x": ["a", "b"]}, {"y": ["cat", "dog"]}, None, {})
    session = wgnn.Session(path, "cpu")
    np.testing.assert_array_equal(session.run(graph("id,B,a\nu,1,0.5\nv,3,2\nw,5,4\n")), session.run(first))
    with pytest.raises(wgnn.InputError, match="the column `b`"):
        session.run(graph("id,c,a\nu,1,0.5\nv,3,2\nw,5,4\n"))
