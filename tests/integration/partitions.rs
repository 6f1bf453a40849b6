//! Partitioning: each method, its report, rebalancing and saved parts.

use std::collections::{BTreeMap, BTreeSet};

use wgnn::unstable::{Method, Partition, Partitioning, Random};
use wgnn::{Graph, Layer, Model};

use crate::support::{Sandbox, assert_close, data, fixture, on_cpu};

fn methods() -> impl Iterator<Item = Method> {
    let own = [Method::Stream, Method::VertexCut, Method::Lsh, Method::Hash];
    cfg!(feature = "metis").then_some(Method::Metis).into_iter().chain(own)
}

fn settings(shares: &[f64]) -> Partitioning {
    Partitioning { shares: shares.to_vec(), slack: wgnn::unstable::Slack { nodes: 0.03, edges: 0.1 }, seed: 1 }
}

fn split(graph: &Graph, shares: &[f64], method: Method) -> Partition {
    settings(shares).split(graph, Some(method)).unwrap()
}

fn numbers(sandbox: &Sandbox, name: &str) -> Vec<i64> {
    let file = npyz::NpyFile::new(std::fs::File::open(sandbox.path(name)).unwrap()).unwrap();
    file.into_vec().unwrap()
}

#[test]
fn each_method_keeps_its_shares_and_reports_what_it_did() {
    let (graph, shares) = (Graph::generate("rmat:nodes=2048,edges=16000").unwrap(), [3.0, 2.0, 2.0, 1.0]);
    for method in methods() {
        let partition = split(&graph, &shares, method);
        let (quality, owner) = (partition.quality().unwrap(), |node: u32| partition.owners()[node as usize]);
        assert_eq!(partition.owners(), split(&graph, &shares, method).owners());

        let edges = graph.edges();
        let touched = edges.iter().zip(partition.edge_parts()).flat_map(|(&(a, b), part)| [(a, part, 0), (b, part, 1)]);
        let halo: BTreeSet<_> = touched.filter(|&(node, part, _)| owner(node) != part).collect();
        let copies: BTreeSet<_> = halo.iter().map(|&(node, part, _)| (node, part)).collect();
        assert_eq!(quality.halo_rows as usize, halo.len());
        assert_eq!(quality.replication, 1.0 + copies.len() as f64 / 2048.0);
        assert_eq!(quality.cut, edges.iter().filter(|(a, b)| owner(*a) != owner(*b)).count() as f64 / 16000.0);
        for (part, share) in (0..).zip(shares) {
            let nodes = partition.owners().iter().filter(|&&own| own == part).count() as f64;
            let edges = partition.edge_parts().filter(|&own| own == part).count() as f64;
            assert!(nodes <= 1.03 * 256.0 * share, "{method:?}: {nodes} nodes");
            assert!(edges <= 1.1 * 2000.0 * share || method == Method::Hash, "{method:?}: {edges} edges");
        }
    }
}

#[test]
fn each_method_beats_a_hash_on_the_graphs_that_it_is_for() {
    let quality = |source, method| split(&Graph::generate(source).unwrap(), &[1.0; 4], method).quality().unwrap();
    let (mesh, hubs) = ("grid:nodes=4096,shuffle=1", "rmat:nodes=2048,edges=30000");
    let cuts = Vec::from_iter(methods().map(|method| (method, quality(mesh, method).cut)));
    for (method, cut) in &cuts {
        let expected = match method {
            Method::Metis => 0.0..0.03,
            Method::Stream => 0.0..0.1,
            Method::Hash => 0.72..0.78,
            _ => 0.0..0.6,
        };
        assert!(expected.contains(cut), "{cuts:?}");
    }
    let [cut, hashed] = [Method::VertexCut, Method::Hash].map(|method| quality(hubs, method).replication);
    assert!(cut < 0.85 * hashed, "{cut} and {hashed}");
}

#[test]
fn awkward_graphs_fill_every_part_and_print_nothing_else() {
    let sandbox = Sandbox::new();
    Graph::from_edges(600, []).unwrap().save(sandbox.path("bare.npz")).unwrap();
    Graph::from_edges(600, (0..5000).map(|edge| (edge % 3, edge % 3)))
        .unwrap()
        .save(sandbox.path("loops.npz"))
        .unwrap();
    for graph in ["star:nodes=600", "bare.npz", "loops.npz", "batch:graphs=40", "grid:nodes=16"] {
        for (parts, flag) in
            [(1, "--seed 0"), (16, "--seed 0"), (7, "--method stream"), (7, "--method lsh"), (7, "--method vertex-cut")]
        {
            let report = sandbox.json(&format!("partition --graph {graph} --parts {parts} {flag} --output p.npy"));
            assert_eq!(
                BTreeSet::from_iter(numbers(&sandbox, "p.npy")),
                (0..parts).collect(),
                "{graph} {flag}: {report}"
            );
        }
    }
}

#[test]
fn rebalancing_moves_few_nodes() {
    let before = Graph::generate("grid:nodes=4096").unwrap();
    let owners = split(&before, &[1.0; 4], Method::Stream).owners().to_vec();
    let (crowded, mut random) = (Vec::from_iter((0..4096).filter(|&node| owners[node as usize] == 0)), Random::new(1));
    let mut pick = || crowded[random.below(crowded.len())];
    let added = Vec::from_iter((0..1500).map(|edge| (pick(), if edge < 100 { 4096 + edge } else { pick() })));
    let after = Graph::from_edges(4196, before.edges().into_iter().chain(added)).unwrap();

    let mut earlier = Vec::from_iter(owners.iter().copied().map(Some));
    assert_eq!(settings(&[1.0; 4]).rebalance(&before, &earlier).unwrap().owners(), owners);
    earlier.resize(4196, None);
    let partition = settings(&[1.0; 4]).rebalance(&after, &earlier).unwrap();
    let (quality, moved) =
        (partition.quality().unwrap(), owners.iter().zip(partition.owners()).filter(|(a, b)| a != b).count());
    let figures = [quality.node_balance, quality.edge_balance, quality.cut];
    assert!(figures[0] <= 1.03 && figures[1] <= 1.1 && figures[2] < 0.15, "{figures:?}");
    // Over 100 nodes must leave with the surplus of edges, and the parts that take them must give some back.
    assert!((100..250).contains(&moved), "{moved}");

    let fewer = settings(&[1.0; 3]).rebalance(&after, &earlier).unwrap();
    assert!(fewer.owners().iter().all(|&part| part < 3) && fewer.quality().unwrap().node_balance <= 1.03);
}

#[test]
fn an_earlier_partition_is_joined_by_id() {
    let sandbox = Sandbox::new();
    let edges = "ann,=bo\n=bo,cy\ncy,ann\ndi,ed\ned,flo\nflo,di\n";
    sandbox.write("old.csv", format!("source,target\n{edges}"));
    sandbox.write("new.csv", format!("source,target\nzed,di\nabe,ann\n{edges}"));
    assert_eq!(sandbox.json("partition --graph old.csv --parts 2 --output a.csv")["cut"], 0.0);
    let report = sandbox.json("partition --graph new.csv --parts 2 --from a.csv --output b.csv");
    assert!(report["moved"] == 0 && report["cut"] == 0.0, "{report}");
    let (old, new) = (sandbox.read("a.csv"), sandbox.read("b.csv"));
    assert!(old.contains("\"'=bo\"") && old.lines().all(|line| new.lines().any(|own| own == line)), "{old}{new}");

    let warned = sandbox.command("partition --graph old.csv --parts 2 --output a.npy").output().unwrap();
    assert!(warned.status.success() && String::from_utf8_lossy(&warned.stderr).contains("has no ids"));
    sandbox.fails("partition --graph new.csv --parts 2 --from a.npy", 2, &["a.npy", ".csv"]);
    for (text, cause) in
        [("id,part\nann,-1\n", "line 2"), ("id,part\nann,0\nann,1\n", "twice"), ("id,part\nyan,0\n", "none of")]
    {
        sandbox.write("bad.csv", text);
        sandbox.fails("partition --graph new.csv --parts 2 --from bad.csv", 2, &["bad.csv", cause]);
    }
}

#[test]
fn saved_parts_hold_what_a_layer_needs() {
    let (sandbox, source) = (Sandbox::new(), "planted:nodes=400,edges=2400,features=6");
    let whole = Graph::generate(source).unwrap();
    let model = Model::untrained(
        [Layer::new("Gather").option("side", "source"), Layer::new("Scatter").option("reduce", "sum")],
        &whole,
        0,
    )
    .unwrap();
    for method in ["stream", "vertex-cut"] {
        sandbox.text(&format!("partition --graph {source} --parts 3 --method {method} --save {method} --output p.npy"));
        let (owners, mut sums) = (numbers(&sandbox, "p.npy"), on_cpu(&model, &whole) * 0.0);
        for number in 0..3 {
            let part = Graph::load(sandbox.path(&format!("{method}/part-{number}.npz"))).unwrap();
            let (ids, parts) = (part.field("n_id").unwrap(), part.field("n_part").unwrap());
            let own = owners.iter().filter(|&&owner| owner == number).count();
            for (row, sum) in on_cpu(&model, &part).rows().into_iter().enumerate() {
                let node = ids[[row, 0]] as usize;
                assert!(parts[[row, 0]] as i64 == owners[node] && (owners[node] == number) == (row < own));
                assert!(
                    part.node_id(row) == node.to_string()
                        && part.labels().unwrap()[row] == whole.labels().unwrap()[node]
                );
                // Only a vertex cut gives an edge to a part that does not own its target.
                sums.row_mut(node).scaled_add(f32::from(row < own || method == "vertex-cut"), &sum);
            }
        }
        assert_close(&sums, &on_cpu(&model, &whole), 1e-5, method);
        assert!(sandbox.read(&format!("{method}/partition.json")).contains("\"format\": 1"));
    }
    sandbox.fails(&format!("partition --graph {source} --parts 2 --save stream"), 2, &["stream", "new or empty"]);
}

#[test]
fn node_types_are_partitioned_together() {
    let whole = Graph::load(fixture("typed.npz")).unwrap();
    let (partition, mut ids) = (split(&whole, &[1.0; 3], Method::Stream), BTreeMap::<_, Vec<_>>::new());
    let parts = [0, 1, 2].map(|number| partition.part(&whole, number).unwrap());
    // An edge that is cut is in two parts.
    let cut = (partition.quality().unwrap().cut * whole.num_edges() as f64).round() as usize;
    assert_eq!(parts.iter().map(|part| part.graph.num_edges()).sum::<usize>(), whole.num_edges() + cut);
    for (part, number) in parts.iter().zip(0..) {
        for [(_, owners), (name, nodes)] in part.numbers.as_chunks().0 {
            let own = nodes.iter().zip(owners).filter(|(_, owner)| **owner == number);
            ids.entry(name).or_default().extend(own.map(|(&node, _)| node));
            let field = name.replace("n_id", "x");
            if let Some((x, own)) = whole.field(&field).zip(part.graph.field(&field)) {
                assert!(nodes.iter().enumerate().all(|(row, &node)| own.row(row) == x.row(node as usize)));
            }
        }
    }
    assert!(
        ids.len() > 1 && ids.values().map(|own| BTreeSet::from_iter(own).len()).sum::<usize>() == whole.num_nodes()
    );
}

#[test]
fn the_command_sizes_parts_and_refuses_what_cannot_be() {
    let (sandbox, line) = (Sandbox::new(), "partition --graph grid:nodes=400");
    let report = sandbox.json(&format!("{line} --devices cpu,cpu --width 16,4 --edge-output e.npy"));
    let rows = report["halo_rows"].as_u64().unwrap();
    assert!(
        rows > 0
            && report["parts"][1]["share"] == 0.5
            && report["halo_bytes"] == serde_json::json!([64 * rows, 16 * rows])
    );
    assert_eq!(report["parts"][1]["edges"], numbers(&sandbox, "e.npy").iter().sum::<i64>());
    assert!(sandbox.text(&format!("{line} --shares 3,1")).contains("75.0%"));
    for (flags, cause) in [
        ("--parts 401", "400 nodes"),
        ("--parts 3 --shares 1,1", "2 are listed"),
        ("--shares 1,0", "above 0"),
        ("--shares 1,nan", "above 0"),
        ("--parts 2 --edge-slack -1", "slack"),
        ("--parts 100 --method metis", "stream"),
        ("--parts 2 --output p.txt", ".npy or .csv"),
    ] {
        sandbox.fails(&format!("{line} {flags}"), 2, &[cause]);
    }
}

#[cfg(feature = "metis")]
#[test]
fn four_parts_of_public_graphs_cut_few_edges() {
    let Some(data) = data("partitions of public graphs") else { return };
    for (name, most) in [("cora", 0.08), ("tolokers", 0.25)] {
        let graph = data.join(format!("graphs/{name}.npz"));
        let report = Sandbox::new().json(&format!("partition --graph {} --parts 4", graph.display()));
        let counts = [0, 1, 2, 3].map(|part| report["parts"][part]["nodes"].as_f64().unwrap());
        let mean = counts.iter().sum::<f64>() / 4.0;
        assert!(
            report["cut"].as_f64().unwrap() <= most && counts.iter().all(|count| (count / mean - 1.0).abs() <= 0.1),
            "{report}"
        );
    }
}
