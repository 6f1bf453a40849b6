//! What `bench` times, and which of its results `report` compares.

use crate::support::Sandbox;

#[test]
fn a_rectangular_matrix_keeps_its_shape() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.mtx", "%%MatrixMarket matrix coordinate real general\n3 40 3\n1 40 .5\n2 1 -2\n3 7 1\n");
    let run = sandbox.json("bench --device cpu --op spmm --width 8 --graph wide.mtx");
    let result = &run["results"][0];
    assert!(result["rows"] == 40 && result["columns"] == 3 && result["edges"] == 3, "{result}");
    let turned = sandbox.json("bench --device cpu --op spmm --width 8 --graph wide.mtx --transpose");
    assert!(turned["results"][0]["rows"] == 3 && turned["results"][0]["columns"] == 40, "{turned}");
    let types = &sandbox.json("inspect wide.mtx --node-types user,item")["node_types"];
    assert_eq!(*types, serde_json::json!({"item": 40, "user": 3}));

    // The same run with one setting changed is another row of a report.
    let rows_beside = |key: &str, value: u32| {
        let mut other = run.clone();
        other["results"][0][key] = value.into();
        sandbox.write("a.json", run.to_string());
        sandbox.write("b.json", other.to_string());
        sandbox.text("report a.json b.json --output report.html");
        sandbox.read("report.html").split("</table>").next().unwrap().matches("<tr><td>").count()
    };
    assert_eq!(result["k"], 0);
    assert_eq!(
        [("tuned_ms", 9), ("k", 4), ("columns", 4), ("graph_checksum", 1)].map(|(key, value)| rows_beside(key, value)),
        [1, 2, 2, 2]
    );
}
