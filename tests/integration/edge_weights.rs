//! A graph's edge weights are never passed over without a word.

use serde_json::json;

use crate::support::{Sandbox, npy};

#[test]
fn weights_that_no_layer_reads_are_one_warning() {
    let sandbox = Sandbox::new();
    let header = "%%MatrixMarket matrix coordinate";
    sandbox.write("real.mtx", format!("{header} real general\n4 4 2\n1 2 0.5\n2 3 2\n"));
    sandbox.write("pattern.mtx", format!("{header} pattern general\n4 4 2\n1 2\n2 3\n"));
    sandbox.write("x.npy", npy(&[4, 6], &[0.5f32; 24]));
    sandbox.write("y.csv", "id,label\n0,0\n1,1\n2,0\n3,1\n");
    let conv = |inputs: &[&str]| json!({"type": "GCNConv", "in_channels": 6, "out_channels": 2, "inputs": inputs});
    sandbox.write("plain.json", json!({"format": 1, "layers": [conv(&["x"])]}).to_string());
    sandbox.write("weighted.json", json!({"format": 1, "layers": [conv(&["x", "edge_weight"])]}).to_string());
    let warnings = |line: &str| {
        let output = sandbox.command(&format!("{line} --features x.npy --device cpu")).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stderr).unwrap().matches("`edge_weight` is not used").count()
    };
    let train = "train --graph real.mtx --labels y.csv --epochs 2 --output out.safetensors --model";
    assert_eq!(warnings("infer --model gcn.safetensors --graph real.mtx --verify"), 1);
    assert_eq!(warnings("infer --model gcn.safetensors --graph real.mtx --nodes 1"), 1);
    assert_eq!(warnings("infer --model gcn.safetensors --graph pattern.mtx"), 0);
    assert_eq!([warnings(&format!("{train} plain.json")), warnings(&format!("{train} weighted.json"))], [1, 0]);
}
