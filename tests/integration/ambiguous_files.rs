//! Tables that can be read in two ways: the rest of the file decides, or an error names the options that do.

use wgnn::Column::{Relation, Skip, Source, Target};
use wgnn::ndarray::array;
use wgnn::{ErrorKind, Graph, Ids, ReadOptions};

use crate::files::{ids, read};
use crate::support::Sandbox;

const PATH: &str = "0 1\n1 2\n2 3\n";

/// The edges by their nodes' ids, as in `a>b b>c`.
pub fn arrows(graph: &Graph) -> String {
    let arrow = |(source, target): (u32, u32)| [source, target].map(|end| graph.node_id(end as usize)).join(">");
    Vec::from_iter(graph.edges().into_iter().map(arrow)).join(" ")
}

fn labelled(edges: &str, labels: &str, options: ReadOptions) -> wgnn::Result<Graph> {
    let sandbox = Sandbox::new();
    sandbox.write("labels", labels);
    read(edges, None, options.labels(sandbox.path("labels")))
}

#[test]
fn an_edge_list_with_two_readings_is_refused_and_the_advice_gives_the_right_one() {
    let (new, columns) = (ReadOptions::new, |roles: [_; 3]| ReadOptions::new().columns(roles));
    let shifted = || columns([Skip, Source, Target]);
    for (text, advice, settled, expected) in [
        ("0,1\n0,2\n2,1\n", "`header=true`", new().header(true), "0>2 2>1"),
        ("0,1,2\n0,2,0.5\n2,1,0.25\n", "`header=true`", new().header(true), "0>2 2>1"),
        ("3 2\n0 1\n1 2\n", "counts nodes and edges", new().header(true), "0>1 1>2"),
        ("10,0,1\n11,1,2\n12,0,2\n", "`columns=[\"skip\",\"source\",\"target\"]`", shifted(), "0>1 1>2 0>2"),
        ("no,a,b\n1,0,1\n2,1,2\n3,0,2\n", "`columns=[\"skip\",\"source\",\"target\"]`", shifted(), "0>1 1>2 0>2"),
        ("1700000000,0,1\n1700000050,1,2\n", "an index or a time", shifted(), "0>1 1>2"),
        ("0 1 1700000000\n1 2 1700000050\n", "weights or times", columns([Source, Target, Skip]), "0>1 1>2"),
        (
            "0\t0\t5\n5\t1\t3\n3\t0\t4\n4\t1\t0\n0\t0\t3\n",
            "`columns=[\"source\",\"relation\",\"target\"]`",
            columns([Source, Relation, Target]),
            "0>5 5>3 3>4 4>0 0>3",
        ),
        (
            "a,p,b\n0,likes,1\n1,owns,0\n",
            "\"source\",\"relation\",\"target\"",
            columns([Source, Relation, Target]),
            "0>1 1>0",
        ),
        ("userId,itemId\n0,1\n1,0\n", "`node_types=[\"user\",\"item\"]`", new().node_types("node", "node"), "0>1 1>0"),
    ] {
        let error = read(text, None, new()).map(|graph| arrows(&graph)).expect_err(text);
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(advice), "{text}: {error}");
        assert_eq!(arrows(&read(text, None, settled).unwrap()), expected, "{text}");
    }
}

#[test]
fn an_edge_list_that_is_not_in_doubt_needs_no_option() {
    for (text, expected) in [
        ("0 1\n0 2\n1 2\n", "0>1 0>2 1>2"),
        ("0\t1\n0\t2\n1\t2\n", "0>1 0>2 1>2"),
        ("0,1\n1,0\n1,2\n2,1\n", "0>1 1>0 1>2 2>1"),
        ("0,1\nann,bo\nbo,cy\n", "ann>bo bo>cy"),
        (",0,1\n0,2,0\n1,0,1\n", "2>0 0>1"),
        ("time,a,b\n5,2,0\n6,0,1\n", "2>0 0>1"),
        ("Unnamed: 0,a,b\n0,2,0\n1,0,1\n", "2>0 0>1"),
        ("\"from\" \"to\"\n\"1\" \"ann\" \"bo\"\n\"2\" \"bo\" \"cy\"\n", "ann>bo bo>cy"),
        ("\"\",\"V1\",\"V2\"\n\"1\",2,0\n\"2\",0,1\n", "2>0 0>1"),
        ("user_id,friend_id\n0,1\n1,0\n", "0>1 1>0"),
        ("userId,itemId\nu1,i1\nu2,i1\n", "u1>i1 u2>i1"),
    ] {
        let graph = Graph::from_bytes(text.as_bytes()).unwrap_or_else(|cause| panic!("{text}: {cause}"));
        assert_eq!(arrows(&graph), expected, "{text}");
    }
}

#[test]
fn two_kinds_of_node_keep_their_own_ids() {
    let options = || ReadOptions::new().node_types("user", "item");
    for text in
        ["userId,itemId,rating\n1,1,4\n2,1,3\n2,7,5\n", "1\t1\t4\t881250949\n2\t1\t3\t891717742\n2\t7\t5\t878887116\n"]
    {
        let graph = read(text, Some("item_id,year\n7,0.5\n1,1.5\n9,2.5\n"), options().undirected(true)).unwrap();
        assert_eq!(Vec::from_iter(graph.node_types()), [("item", 3), ("user", 2)]);
        assert_eq!((graph.num_edges(), graph.typed_node_id("item", 1)), (6, "7".to_owned()));
        assert_eq!(graph.field("x.item").unwrap(), array![[1.5], [0.5], [2.5]]);
    }
    let ratings = read("1::1::4::881250949\n2::1::3::891717742\n", None, options().undirected(true)).unwrap();
    assert_eq!(ratings.field("edge_weight.item.rev_to.user").unwrap(), array![[4.0], [3.0]]);
}

#[test]
fn a_row_without_values_keeps_its_place() {
    for labels in ["7\n#N/A\n8\n9\n", "7\n\"\"\n8\n9\n", "7\n\n8\n9\n", "label\n7\nNA\n8\n9\n", "0\n7\nNaN\n8\n9\n"] {
        let options =
            if labels.starts_with('0') { ReadOptions::new().features_header(true) } else { ReadOptions::new() };
        assert_eq!(labelled(PATH, labels, options).unwrap().labels().unwrap(), [7, -1, 8, 9], "{labels:?}");
    }
    for gap in ["#N/A,#N/A", ",", "\"\",\"\""] {
        let features = format!("0.5,1\n{gap}\n1.5,1\n2.5,1\n");
        let error = read(PATH, Some(&features), ReadOptions::new()).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains("`empty=0`"), "{error}");
        let filled = read(PATH, Some(&features), ReadOptions::new().empty(0.0)).unwrap();
        assert_eq!(filled.field("x").unwrap().column(0), array![0.5, 0.0, 1.5, 2.5]);
    }
    // An edge list does not show whether the graph has a last node without edges.
    let error = labelled("0 1\n1 2", "7\n\n8\n9\n", ReadOptions::new()).unwrap_err().to_string();
    assert!(error.contains("line 2: it is blank"), "{error}");
}

#[test]
fn an_index_or_a_numbered_header_shifts_no_node() {
    for features in [",0\n0,0.5\n1,1.5\n2,2.5\n3,3.5\n", "\"x\"\n\"1\" 0.5\n\"2\" 1.5\n\"3\" 2.5\n\"4\" 3.5\n"] {
        let graph = read(PATH, Some(features), ReadOptions::new()).unwrap();
        assert_eq!(graph.field("x").unwrap().column(0), array![0.5, 1.5, 2.5, 3.5], "{features}");
    }
    let error = labelled(PATH, "0\n1\n1\n0\n1\n", ReadOptions::new()).unwrap_err().to_string();
    assert!(error.contains("`features_header=true`"), "{error}");
    let error = read(PATH, Some("id,f\n1,0.5\n2,1.5\n3,2.5\n4,3.5\n"), ReadOptions::new().empty(0.0)).unwrap_err();
    assert!(error.to_string().contains("count from 1"), "{error}");
}

#[test]
fn columns_are_chosen_by_name_or_number() {
    // The form of Cora's original files.
    let (cites, content) =
        ("35\t40\n35\t114\n", "114\t0\t1\t1\tTheory\n35\t1\t0\t0\tNeural_Networks\n40\t1\t1\t0\tTheory\n");
    let graph = read(cites, Some(content), ReadOptions::new().feature_columns(["4", "2-3"]).label_column(5)).unwrap();
    assert_eq!((ids(&graph).join(" "), graph.labels().unwrap()), ("35 40 114".to_owned(), &[0, 1, 1][..]));
    assert_eq!(graph.class_names().unwrap(), ["Neural_Networks", "Theory"]);
    assert_eq!(graph.field("x").unwrap(), array![[0.0, 1.0, 0.0], [0.0, 1.0, 1.0], [1.0, 0.0, 1.0]]);

    let (edges, table) = ("1 2", "id,title,age,kind,size\n1,one,30,a,0.5\n2,two,40,b,1.5\n");
    let with = |options: ReadOptions| read(edges, Some(table), options.ids(Ids::FromOne));
    let graph = with(ReadOptions::new().feature_columns(["size", "Age"]).label_column("kind")).unwrap();
    assert_eq!(graph.column_names("x").unwrap(), ["size", "age"]);
    assert_eq!(graph.field("x").unwrap(), array![[0.5, 30.0], [1.5, 40.0]]);
    for (options, cause) in [
        (ReadOptions::new(), "`feature_columns`"),
        (ReadOptions::new().feature_columns(["height"]), "no column \"height\""),
        (ReadOptions::new().feature_columns(["3-9"]), "from 1 to 5"),
        (ReadOptions::new().feature_columns(["age"]).label_column(3), "shown its answers"),
    ] {
        let error = with(options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_row_of_sums_is_not_a_node() {
    let features = |last: &str| format!("id,age,size\na,30,0.5\nb,40,1.5\n{last}\n");
    let error = read("a,b\nb,a", Some(&features("Total,70,2")), ReadOptions::new()).unwrap_err().to_string();
    assert!(error.contains("line 4: `Total` has no edges, and holds the sums"), "{error}");
    for (edges, last) in [("a,b\nb,a", "Total,7,1"), ("a,b\nb,a", "c,70,2"), ("a,b\nb,Total", "Total,70,2")] {
        assert_eq!(read(edges, Some(&features(last)), ReadOptions::new()).unwrap().num_nodes(), 3, "{last}");
    }
}

#[test]
fn a_fault_among_labels_is_named() {
    for (labels, cause) in [
        ("y\n0.5\n1.25\n-\n3\n", "line 4: expected a number like the other labels, found \"-\""),
        ("label\n1\nabout 1\n0\n1\n", "line 3: expected one value on the line, found \"about 1\""),
        ("label,note\n1,a\n0,b\n1,c\n0,d\n", "if that column holds the labels, say `label_column=1`"),
    ] {
        let error = labelled(PATH, labels, ReadOptions::new()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let graph = labelled(PATH, "label,note\n1,a\n0,b\n1,c\n0,d\n", ReadOptions::new().label_column(1)).unwrap();
    assert_eq!(graph.labels().unwrap(), [1, 0, 1, 0]);
}

#[test]
fn classes_and_relations_that_may_be_typing_errors_are_a_warning() {
    let sandbox = Sandbox::new();
    let warnings = |relation: &str, labels: [&str; 3]| {
        sandbox.write("edges.csv", format!("source,target,relation\na,b,cites\nb,c,{relation}\n"));
        sandbox.write("y.csv", format!("id,label\na,{}\nb,{}\nc,{}\n", labels[0], labels[1], labels[2]));
        let output = sandbox.command("inspect edges.csv --labels y.csv").output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(warnings("owns", ["<=50K", ">50K", "<=50K"]), "");
    assert!(warnings("Cites", ["0", "1", "0"]).contains("look alike, and are two relations"));
    for twin in ["CAFÉ", "cafe\u{301}", "café."] {
        assert!(warnings("owns", ["café", twin, "bar"]).contains("look alike, and are two classes"), "{twin}");
    }
    assert!(warnings("owns", ["0", "1", "unknown"]).contains("line 4 of the labels: \"unknown\" is not a number"));
}

#[test]
fn an_id_with_an_exponent_is_a_number_if_it_is_exact() {
    let graph = Graph::from_bytes(b"from,to\n99999,1e+05\n100000,2E+00\n").unwrap();
    assert_eq!((arrows(&graph).as_str(), graph.num_nodes()), ("99999>100000 100000>2", 3));
    assert!(Graph::from_bytes(b"from,to\n0,1E+11\n").unwrap_err().to_string().contains("lost digits"));
}
