//! Graphs, features and labels in every form that people have them, and outputs with their own ids.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use wgnn::ndarray::{Array2, array};
use wgnn::{Column, ErrorKind, Graph, Ids, ReadOptions};

use crate::support::{Sandbox, data, fixture, npy, npz};

pub fn read(edges: impl AsRef<[u8]>, features: Option<&str>, options: ReadOptions) -> wgnn::Result<Graph> {
    let sandbox = Sandbox::new();
    sandbox.write("edges", edges);
    sandbox.write("features", features.unwrap_or_default());
    let options = if features.is_some() { options.features(sandbox.path("features")) } else { options };
    Graph::load_with(sandbox.path("edges"), &options)
}

pub fn ids(graph: &Graph) -> Vec<String> {
    (0..graph.num_nodes()).map(|node| graph.node_id(node)).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    ['\u{feff}' as u16].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn text_array(text: &str) -> Vec<u8> {
    let header = format!("{{'descr': '|S{}', 'fortran_order': False, 'shape': (), }}\n", text.len());
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), text.as_bytes()].concat()
}

fn sparse(format: &str, indices: [(&str, &[i32]); 2], values: &[f64]) -> Vec<u8> {
    let own = [("format", text_array(format)), ("shape", npy(&[2], &[3i64, 3])), ("data", npy(&[3], values))];
    npz(&[&own[..], &indices.map(|(name, values)| (name, npy(&[values.len() as u64], values)))].concat())
}

#[test]
fn every_spelling_gives_the_same_graph() {
    let clean = "0 2 0.5\n1 0 -2\n2 1 1000\n";
    let (pairs, weights) = ([0i32, 2, 1, 0, 2, 1], [0.5f32, -2.0, 1000.0]);
    let view =
        |dtype, shape: &[usize], bytes| safetensors::tensor::TensorView::new(dtype, shape.to_vec(), bytes).unwrap();
    let tensors = [
        ("edge_index", view(safetensors::Dtype::I32, &[3, 2], bytemuck::cast_slice(&pairs))),
        ("edge_weight", view(safetensors::Dtype::BF16, &[3], &[0, 0x3F, 0, 0xC0, 0x7A, 0x44])),
    ];
    let texts = [
        clean,
        "\u{feff}# Nodes: 3\r\n# FromNodeId\tToNodeId\tWeight\r\n0\t2\t.5\r\n\r\n 1 \t 0\t-2\r\n# half way\r\n2\t1\t1e3",
        "0, 2, 0.5\r1,0,-2\r2,1,1000\r",
        "My graph, 2024;;\n;;\nSOURCE;Target;weight;\n\"0\";\"2\";\"0,5\";\n;;\n1;0;-2;\n2;1;1000,0;\n",
        "Roads of the county\n\nvon nach Weight\n0.0 2.0 0.5\n1.0 0.0 -2\n2.0 1.0 1000\n",
        "Edge Weight,dst,src\n\"0,5\",2,0\n-2,0,1\n1000,1,2\n",
        ",source,target,weight\n0,0,2,0.5\n1,1,0,-2.0\n2,2,1,1000.0\n",
        "0.000000000000000000e+00 2.000000000000000000e+00 5.0e-01\n1.0e+00 0.0e+00 -2.0e+00\n2.0e+00 1.0e+00 1.0e+03\n",
        "sep=|\n0|2|0.5\n1|0|-2\n2|1|1000\n",
        "%%MatrixMarket matrix coordinate real general\n% note\n3 3 3\n1 3 .5\n2 1 -2\n3 2 1D3\n",
    ];
    let binaries = [
        utf16(&clean.replace(' ', "\t")),
        gzip(clean.as_bytes()),
        npz(&[("edge_index", npy(&[3, 2], &pairs)), ("edge_weight", npy(&[3], &weights))]),
        safetensors::serialize(tensors, None).unwrap(),
        sparse("csr", [("indptr", &[0, 1, 2, 3]), ("indices", &[2, 0, 1])], &[0.5, -2.0, 1000.0]),
        sparse("coo", [("row", &[0, 1, 2]), ("col", &[2, 0, 1])], &[0.5, -2.0, 1000.0]),
    ];
    for bytes in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(binaries) {
        let context = String::from_utf8_lossy(&bytes).into_owned();
        let graph = Graph::from_bytes(&bytes).unwrap_or_else(|cause| panic!("{context}: {cause}"));
        assert_eq!(graph.edges(), [(0, 2), (1, 0), (2, 1)], "{context}");
        assert_eq!(graph.field("edge_weight").unwrap(), array![[0.5], [-2.0], [1000.0]], "{context}");
    }
    let by_column = sparse("csc", [("indptr", &[0, 1, 2, 3]), ("indices", &[1, 2, 0])], &[-2.0, 1000.0, 0.5]);
    assert_eq!(Graph::from_bytes(&by_column).unwrap().edges(), [(1, 0), (2, 1), (0, 2)]);
}

#[test]
fn what_is_ambiguous_names_the_setting_that_settles_it() {
    let new = ReadOptions::new;
    let three = Some("5,1\n6,1\n7,1\n");
    for (edges, features, advice, settled, expected) in [
        ("1 2\n2 3", None, "ids=\"from_1\"", new().ids(Ids::FromOne), "1 2 3"),
        ("1 2\n2 3", None, "ids=\"from_0\"", new().ids(Ids::FromZero), "0 1 2 3"),
        (
            "0 1\n1 NA\n2 1",
            None,
            "line 2: expected a node's number, found `NA`; with `ids=\"names\"`",
            new().ids(Ids::Names),
            "0 1 NA 2",
        ),
        ("0 -1", None, "ids=\"names\"", new().ids(Ids::Names), "0 -1"),
        ("who,whom\nann,bo", None, "header=true", new().header(true), "ann bo"),
        ("ann,bo\ncy,di", None, "header=false", new().header(false), "ann bo cy di"),
        ("0,1,2\n1,0,", None, "line 2: the cell is empty; `empty=0`", new().empty(0.0), "0 1"),
        ("0\t1\t1,234", None, "`decimal_comma=true`", new().decimal_comma(true), "0 1"),
        (
            "0,1,5,9",
            None,
            "`columns`",
            new().columns([Column::Source, Column::Target, Column::Skip, Column::Feature]),
            "0 1",
        ),
        (
            "a likes b\nb likes a",
            None,
            "`columns`",
            new().columns([Column::Source, Column::Relation, Column::Target]),
            "a b",
        ),
        ("0 1", Some("0,1\n0.5,2\n1.5,3"), "line 1: it numbers the columns", new().features_header(true), "0 1"),
        ("5 6\n6 7", three, "id_column=true", new().id_column(true), "5 6 7"),
        ("0 1\n1 2", three, "id_column=false", new().id_column(false), "0 1 2"),
        ("a,b\nb,a", Some("id,f\na,1"), "no row for the node `b`", new().empty(0.0), "a b"),
    ] {
        let error = read(edges, features, new()).map(|graph| ids(&graph)).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(advice), "{edges}: {error}");
        assert_eq!(ids(&read(edges, features, settled).unwrap()).join(" "), expected, "{edges}");
    }
}

#[test]
fn nothing_is_dropped_and_no_header_is_believed() {
    let banner = "%%MatrixMarket matrix coordinate real general\n";
    for (bytes, cause) in [
        (b"0 1\n2\n3 4".to_vec(), "line 2: expected 2 cells"),
        (b"0 1\n1 2 3".to_vec(), "line 2: expected 2 cells"),
        (b"0,1,0.5\n1,2\n".to_vec(), "line 2: expected 3 cells"),
        (b"0,,1".to_vec(), "line 1: expected a node's id"),
        (b"0 1 nan".to_vec(), "line 1: expected a finite number"),
        (b"0;1;0,5\n1;0;1.234".to_vec(), "one decimal mark"),
        (b"0,1\n0,\"1\n1,0".to_vec(), "line 2: a quote is not closed"),
        (b"0,1.23457E+11".to_vec(), "lost digits"),
        (b"source,target\nJos\xe9,Jos\xe8".to_vec(), "not UTF-8"),
        (b"source,target\na,b\n#rust,a".to_vec(), "line 3: \"#rust,a\" may be a comment or a row"),
        (Vec::new(), "no rows"),
        (b"\x80\x04\x95pickle".to_vec(), "numpy.savez"),
        (format!("{banner}3 3 99999999999\n1 1 1").into(), "line 2: it promises"),
        (format!("{banner}9999999999 3 0").into(), "line 2: a graph may have"),
        (gzip(b"0 1\n")[..15].to_vec(), "truncated"),
        (sparse("csr", [("indptr", &[0, 2, 1, 3]), ("indices", &[0, 0, 0])], &[1.0; 3]), "indptr"),
        (sparse("coo", [("row", &[0, 1, 3]), ("col", &[0, 0, 0])], &[1.0; 3]), "entry 2"),
        (sparse("dia", [("a", &[0]), ("b", &[0])], &[1.0; 3]), "tocsr"),
    ] {
        let message = Graph::from_bytes(&bytes).map(|graph| graph.edges()).unwrap_err().to_string();
        assert!(message.contains(cause), "{}: {message}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn features_are_joined_by_id_and_not_by_position() {
    for (edges, features, expected) in [
        ("0 1\n1 2", "Node ID,a\n2,30\n3,40\n0,10\n1,20", "0 1 2 3"),
        (
            "7 900000000000\n900000000000 900000000001",
            "a;id\n30;900000000001\n40;900000000002\n10;7\n20;900000000000.0",
            "7 900000000000 900000000001 900000000002",
        ),
        ("zoë,\"b, c\"\n\"b, c\",007", "007\t30\nalone\t40\nzoë\t10\nb, c\t20", "zoë b, c 007 alone"),
        ("0 1\n1 2", ",0\n3,40\n2,30\n1,20\n0,10", "0 1 2 3"),
        ("0 1\n1 2", "10\n20\n30\n40", "0 1 2 3"),
        ("0 1\n1 2", "%%MatrixMarket matrix array integer general\n4 1\n10\n20\n30\n40", "0 1 2 3"),
    ] {
        let graph =
            read(edges, Some(features), ReadOptions::new()).unwrap_or_else(|cause| panic!("{features}: {cause}"));
        assert_eq!((ids(&graph).join(" ").as_str(), graph.edges()), (expected, vec![(0, 1), (1, 2)]), "{features}");
        assert_eq!(graph.field("x").unwrap(), array![[10.0], [20.0], [30.0], [40.0]], "{features}");
    }
    for (edges, features, cause) in [
        ("a,b\nb,a", "id,f\na,1\nb,2\na,3", "line 4: the id `a` is on line 2 too"),
        ("a,b\nb,a", "0.5\n1.5", "need an id column"),
        ("0 1", "id,f\n0,1\n1,2\nTotal,3", "line 4: `Total` has no edges, and holds the sums"),
        ("0 1", "id,f\n0,1\n1,2\nMean,1.5", "line 4 of the features or labels has `Mean`"),
        ("0 5", "0.5\n1.5", "the id 5 is beyond the 2 rows"),
        ("0 1", "id,f,g\n0,1,2\n1,x,3", "line 3: column 2"),
    ] {
        let message = read(edges, Some(features), ReadOptions::new()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn edges_are_reversed_and_completed_with_their_values() {
    let edges = "source,target,weight,relation\n0,1,5,b\n1,0,5,b\n1,2,7,a\n2,2,1,a\n1,2,7,a\n2,1,7,b";
    let turned = read(edges, None, ReadOptions::new().transpose(true).relations(["b", "a"])).unwrap();
    assert_eq!(turned.edges(), [(1, 0), (0, 1), (2, 1), (2, 2), (2, 1), (1, 2)]);
    assert_eq!(turned.field("edge_type").unwrap().column(0), array![0.0, 0.0, 1.0, 1.0, 1.0, 0.0]);
    let both = read(edges, None, ReadOptions::new().undirected(true)).unwrap();
    assert_eq!(both.edges()[6..], [(2, 1), (2, 1), (1, 2)]);
    assert_eq!(both.field("edge_weight").unwrap().column(0), array![5.0, 5.0, 7.0, 1.0, 7.0, 7.0, 7.0, 7.0, 7.0]);
    assert_eq!(both.field("edge_type").unwrap().column(0), array![1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0]);

    let unequal = read("0 1 5\n1 0 6\n1 2 7", None, ReadOptions::new().undirected(true)).unwrap();
    assert_eq!(unequal.edges(), [(0, 1), (1, 0), (1, 2), (2, 1)]);
    assert_eq!(unequal.field("edge_weight").unwrap().column(0), array![5.0, 6.0, 7.0, 7.0]);
    let gephi = Graph::from_bytes(b"Source,Target,Type,Weight\n0,1,Undirected,2\n1,2,Directed,3").unwrap();
    assert_eq!((gephi.edges(), gephi.field("edge_type")), (vec![(0, 1), (1, 2), (1, 0)], None));
}

#[test]
fn a_tu_folder_is_the_batch_that_pyg_makes() {
    let sandbox = Sandbox::new();
    for (part, text) in [
        ("A", "2, 1\n1, 2\n3, 3\n4, 3\n"),
        ("graph_indicator", "1\n1\n2\n2\n"),
        ("graph_labels", "1\n-1\n"),
        ("node_labels", "1\n3\n1\n2\n"),
        ("node_attributes", "0.5\n1.5\n2.5\n3.5\n"),
        ("edge_labels", "0\n1\n0\n1\n"),
    ] {
        sandbox.write(&format!("set/raw/SET_{part}.txt"), text);
    }
    let graph = Graph::load(sandbox.path("set")).unwrap();
    assert_eq!((graph.edges(), graph.labels()), (vec![(0, 1), (1, 0), (3, 2)], Some(&[1, 0][..])));
    assert_eq!(graph.field("x").unwrap(), array![[1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]);
    assert_eq!(graph.field("edge_attr").unwrap(), array![[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]);
    assert_eq!(graph.field("node_attributes").unwrap()[[3, 0]], 3.5);
    let joined = Graph::load_with(sandbox.path("set"), &ReadOptions::new().attributes(true)).unwrap();
    assert_eq!(joined.field("x").unwrap().row(3), array![3.5, 0.0, 1.0, 0.0]);
    sandbox.write("set/raw/SET_A.txt", "1, 2\n0, 1\n");
    sandbox.fails("inspect set", 2, &["SET_A.txt: row 2", "from 1 to 4"]);
}

#[test]
fn names_survive_converting_and_come_back_as_text_in_a_csv() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.csv", "from,to\n=1+1,\"b\"\"c\"\n=1+1,\"b\"\"c\"\n@d,@d\n");
    sandbox.write("x.csv", "name,f\n@d,-3\nalone,4\n=1+1,1\n\"b\"\"c\",2.5\n");
    sandbox.write("y.csv", "id,label\nalone,1\n@d,0\n=1+1,\n");
    sandbox.write("nodes.json", json!({"format": 1, "layers": [{"type": "Identity"}]}).to_string());
    sandbox.write("edges.json", json!({"format": 1, "layers": [{"type": "Gather", "side": "target"}]}).to_string());
    sandbox.text("convert edges.csv fast.npz --features x.csv --labels y.csv");
    let found = sandbox.json("inspect fast.npz");
    let list = &found["edge_lists"]["edge_index"];
    let figures = [
        &found["nodes"],
        &found["isolated_nodes"],
        &found["labelled"],
        &list["repeats"],
        &list["self_loops"],
        &list["in_degree"]["max"],
    ];
    assert_eq!(figures.map(|figure| figure.as_u64().unwrap()), [4, 1, 2, 1, 1, 2]);
    assert!(
        sandbox
            .text("inspect edges.csv --undirected")
            .contains("5 edges, 2 repeats, 1 self loops; each has its reverse")
    );

    sandbox.text("infer --device cpu --model nodes.json --graph fast.npz --output out.csv");
    assert_eq!(sandbox.read("out.csv"), "id,out0\n\"'=1+1\",1.0\n\"b\"\"c\",2.5\n\"'@d\",-3.0\nalone,4.0\n");
    sandbox.text("infer --device cpu --model edges.json --graph fast.npz --transpose --output out.csv");
    assert!(sandbox.read("out.csv").starts_with("source,target,out0\n\"b\"\"c\",\"'=1+1\",1.0\n"));
    sandbox.text("infer --device cpu --model nodes.json --graph fast.npz --output out.safetensors");
    let bytes = std::fs::read(sandbox.path("out.safetensors")).unwrap();
    let values = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("_0").unwrap().data().to_vec();
    assert_eq!(bytemuck::pod_collect_to_vec::<_, f32>(&values), [1.0, 2.5, -3.0, 4.0]);
}

#[test]
fn what_is_left_out_or_looks_alike_is_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.csv", "source,target,note\nZoë,ann,x\nann,zoe\u{308},y\n");
    let output = sandbox.command("inspect edges.csv").output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success() && warnings.contains("\"note\" is of no known kind") && warnings.contains("look alike"),
        "{warnings}"
    );
}

#[test]
fn matrix_market_files_are_read_as_scipy_reads_them() {
    let Some(folder) = data("the Matrix Market files").map(|data| data.join("matrix-market")) else { return };
    let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (name, expected) in expected.as_object().unwrap() {
        match (Graph::load(folder.join(name)), expected["refuse"].as_str()) {
            (Err(error), Some(reason)) => {
                assert!(error.to_string().contains(reason.trim_start_matches("not ")), "{error}")
            }
            (Ok(graph), None) => {
                let terms = graph.edges().into_iter().zip(graph.field("edge_weight").unwrap());
                let sum: f64 = terms
                    .map(|((row, column), value)| f64::from(value) * f64::from((row + 1) * (2 * column + 3)))
                    .sum();
                let figure = |key: &str| expected[key].as_f64().unwrap();
                assert!((sum - figure("checksum")).abs() <= 1e-6 * figure("magnitude"), "{name}: {sum}");
                assert_eq!(graph.num_nodes() as f64, figure("rows").max(figure("columns")), "{name}");
            }
            (outcome, _) => panic!("{name}: {outcome:?}"),
        }
    }
    let files = |within: &str| folder.join(within).read_dir().unwrap().map(|file| file.unwrap().path());
    for path in files("invalid/fmm").chain(files("invalid/sprs")) {
        let message = Graph::load(&path).unwrap_err().to_string();
        assert!(message.contains(": line "), "{message}");
    }
    files("nonstandard/fmm-permissive").for_each(|path| assert!(Graph::load(path).unwrap().num_edges() > 0));
}

#[test]
fn the_fuzzers_inputs_are_read_or_refused() {
    for file in fixture("../fuzz/inputs").read_dir().unwrap() {
        let outcome = wgnn::unstable::read_as_anything(&std::fs::read(file.unwrap().path()).unwrap());
        assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::Input));
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_saved_graph_comes_back_and_again_after_converting(
        names in prop::collection::btree_set("[a-zé][a-z ,;\"|#]{0,5}[a-z]", 2..9),
        edges in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), -1e6f32..1e6), 1..30),
        (separator, line_end) in (prop::sample::select(vec![",", ";", "\t", " ", " , "]), prop::sample::select(vec!["\n", "\r\n", "\r", "\n\n"])),
        (is_named, has_title, encoding) in (any::<bool>(), any::<bool>(), 0..4),
    ) {
        let names: Vec<String> = names.into_iter().enumerate().map(|(at, name)| if is_named { name } else { at.to_string() }).collect();
        let cell = |end: &prop::sample::Index| if is_named { format!("\"{}\"", end.get(&names).replace('"', "\"\"")) } else { end.get(&names).clone() };
        let mark = if separator == ";" { "," } else { "." };
        let rows = edges.iter().map(|(a, b, weight)| [cell(a), cell(b), weight.to_string().replace('.', mark)].join(separator));
        let top = has_title.then(|| "Exported".to_owned()).into_iter().chain([["Source", "TARGET", "weight"].join(separator)]);
        let text = top.chain(rows).collect::<Vec<_>>().join(line_end);
        let bytes = [text.clone().into_bytes(), format!("\u{feff}{text}").into_bytes(), utf16(&text), gzip(text.as_bytes())];

        let options = if is_named { ReadOptions::new() } else { ReadOptions::new().ids(Ids::FromZero) };
        let (graph, sandbox) = (read(&bytes[encoding as usize], None, options).unwrap(), Sandbox::new());
        graph.save(sandbox.path("fast.npz")).unwrap();
        for graph in [graph, Graph::load(sandbox.path("fast.npz")).unwrap()] {
            let found: Vec<_> = graph.edges().iter().map(|edge| [edge.0, edge.1].map(|end| graph.node_id(end as usize))).collect();
            prop_assert_eq!(found, edges.iter().map(|(a, b, _)| [a, b].map(|end| end.get(&names).clone())).collect::<Vec<_>>());
            prop_assert_eq!(graph.field("edge_weight").unwrap(), Array2::from_shape_fn((edges.len(), 1), |(edge, _)| edges[edge].2));
        }
    }
}

#[test]
fn a_long_list_is_the_same_on_the_fast_path_and_off_it() {
    let edges: Vec<_> = (0..300_000u32).map(|edge| (edge % 1000, edge.wrapping_mul(2_654_435_761) % 5000)).collect();
    let text: String = edges.iter().map(|(source, target)| format!("{source}\t{target}\r\n")).collect();
    assert_eq!(Graph::from_bytes(text.as_bytes()).unwrap().edges(), edges);
    assert_eq!(Graph::from_bytes(format!("{text}# the end").as_bytes()).unwrap().edges(), edges);
    assert!(Graph::from_bytes(format!("{text}7").as_bytes()).unwrap_err().to_string().contains("line 300001"));
}
