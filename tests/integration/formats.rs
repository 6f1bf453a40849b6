//! The formats in which graphs are published: NetworkX's, GraphML, GEXF, DIMACS, OGB and Parquet.

use wgnn::ndarray::array;
use wgnn::{Graph, ReadOptions, Split};

use crate::ambiguous_files::arrows;
use crate::files::{gzip, ids, read};
use crate::support::Sandbox;

fn parsed(text: &str) -> Graph {
    Graph::from_bytes(text.as_bytes()).unwrap_or_else(|cause| panic!("{text}: {cause}"))
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, cause: &str) {
    let message = Graph::from_bytes(bytes.as_ref()).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn networkx_lists_keep_their_attributes() {
    let graph = parsed("a b {'weight': np.float64(0.5), 'note': 'x, {y}', 'cost': 3}\nb c {'cost': 4}\n");
    assert_eq!(arrows(&graph), "a>b b>c");
    assert_eq!(graph.field("edge_weight").unwrap(), array![[0.5], [1.0]]);
    assert_eq!(graph.field("edge_attr").unwrap(), array![[3.0], [4.0]]);
    assert_eq!(arrows(&parsed("(0, 0) (0, 1) {}\n")), "(0, 0)>(0, 1)");

    let lists = "0 1 2\n1 2\n2\n3\n";
    let written = parsed(&format!("#save.py\n# GMT Mon Jan  1 00:00:00 2024\n# \n{lists}"));
    let told = read(lists, None, ReadOptions::new().adjacency_list(true)).unwrap();
    for graph in [written, told] {
        assert_eq!((arrows(&graph).as_str(), graph.num_nodes()), ("0>1 0>2 1>2", 4));
    }
    assert_refused(lists, "`adjacency_list=true`");
}

const GRAPHML: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
  <key id="d0" for="node" attr.name="age" attr.type="double"><default>9</default></key>
  <key id="d1" for="node" attr.name="class" attr.type="string"/>
  <key id="d2" for="edge" attr.name="weight" attr.type="double"/>
  <graph edgedefault="undirected">
    <node id="a&amp;b"><data key="d0">1.5</data><data key="d1">dog</data></node>
    <node id="c"><data key="d1">cat</data></node>
    <node id="alone"><data key="d0">2</data><data key="d1">dog</data></node>
    <edge source="a&amp;b" target="c"><data key="d2">0.5</data></edge>
    <edge source="c" target="c" directed="true"/>
  </graph>
</graphml>"#;

const GEXF: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<gexf xmlns="http://gexf.net/1.3" xmlns:viz="http://gexf.net/1.3/viz" version="1.3">
  <graph defaultedgetype="undirected">
    <attributes class="node">
      <attribute id="0" title="age" type="double"><default>9</default></attribute>
      <attribute id="1" title="class" type="string"/>
    </attributes>
    <nodes>
      <node id="a&amp;b" label="A"><attvalues><attvalue for="0" value="1.5"/><attvalue for="1" value="dog"/></attvalues></node>
      <node id="c" label="C"><viz:size value="3"/><attvalues><attvalue for="1" value="cat"/></attvalues></node>
      <node id="alone" label="Z"><attvalues><attvalue for="0" value="2"/><attvalue for="1" value="dog"/></attvalues></node>
    </nodes>
    <edges>
      <edge id="0" source="a&amp;b" target="c" weight="0.5"/>
      <edge id="1" source="c" target="c" type="directed"/>
    </edges>
  </graph>
</gexf>"#;

#[test]
fn graphml_and_gexf_give_features_labels_and_weights() {
    for text in [GRAPHML, GEXF] {
        let graph = parsed(text);
        assert_eq!((ids(&graph).join(" ").as_str(), arrows(&graph).as_str()), ("a&b c alone", "a&b>c c>c c>a&b"));
        assert_eq!(graph.field("edge_weight").unwrap(), array![[0.5], [1.0], [0.5]]);
        assert_eq!(graph.field("x").unwrap(), array![[1.5], [9.0], [2.0]]);
        assert_eq!(graph.column_names("x").unwrap(), ["age"]);
        assert_eq!(graph.labels().unwrap(), [1, 0, 1]);
        assert_eq!(graph.class_names().unwrap(), ["cat", "dog"]);

        assert_refused(&text[..text.find("<edge ").unwrap()], "truncated");
        assert_refused(text.replace(r#"source="c""#, r#"source="d""#), "`d`, which the file does not declare");
        assert_refused(text.replace(r#"id="alone""#, r#"id="c""#), "the id `c` is on line");
    }
}

#[test]
fn dimacs_arcs_are_directed_and_edges_run_both_ways() {
    let roads = parsed("c roads\np sp 4 2\na 1 2 7\nc more\na 3 1 2\n");
    assert_eq!((arrows(&roads).as_str(), roads.num_nodes()), ("1>2 3>1", 4));
    assert_eq!(roads.field("edge_weight").unwrap(), array![[7.0], [2.0]]);
    assert_eq!(arrows(&parsed("p edge 3 2\ne 1 2\ne 2 3\n")), "1>2 2>3 2>1 3>2");
    assert_refused("p sp 4 3\na 1 2 7\n", "it promises 3 edges");
    assert_refused("p sp 4 1\na 0 2 7\n", "line 2: expected a node from 1 to 4");
}

fn write_ogb(sandbox: &Sandbox, dataset: &str, files: &[(&str, &str)]) -> Graph {
    for (stem, text) in files {
        sandbox.write(&format!("{dataset}/{stem}.csv.gz"), gzip(text.as_bytes()));
    }
    Graph::load(sandbox.path(dataset)).unwrap()
}

#[test]
fn an_ogb_folder_has_its_labels_and_split() {
    let sandbox = Sandbox::new();
    let files = [
        ("raw/edge", "0,1\n2,1\n"),
        ("raw/num-node-list", "3\n"),
        ("raw/num-edge-list", "2\n"),
        ("raw/node-feat", "0.5,1\n1.5,2\n2.5,3\n"),
        ("raw/node-label", "1\n0\n1\n"),
        ("split/time/train", "2\n"),
        ("split/time/valid", "0\n"),
        ("split/time/test", "1\n"),
    ];
    let papers = write_ogb(&sandbox, "ogbn_arxiv", &files);
    assert_eq!((papers.edges(), papers.labels().unwrap()), (vec![(0, 1), (2, 1)], &[1, 0, 1][..]));
    assert_eq!(papers.field("x").unwrap().row(2), array![2.5, 3.0]);
    assert_eq!(papers.mask(Split::Train).unwrap(), [false, false, true]);
    assert_eq!(papers.mask(Split::Validation).unwrap(), [true, false, false]);

    // Each molecule numbers its own atoms, and lists each bond once.
    let files = [
        ("raw/edge", "0,1\n1,0\n"),
        ("raw/edge-feat", "5\n6\n"),
        ("raw/num-node-list", "2\n3\n"),
        ("raw/num-edge-list", "1\n1\n"),
        ("raw/graph-label", "1\n0\n"),
        ("split/scaffold/test", "1\n"),
    ];
    let molecules = write_ogb(&sandbox, "hiv", &files);
    assert_eq!(molecules.edges(), [(0, 1), (1, 0), (3, 2), (2, 3)]);
    assert_eq!(molecules.field("edge_attr").unwrap().column(0), array![5.0, 5.0, 6.0, 6.0]);
    assert_eq!((molecules.labels().unwrap(), molecules.mask(Split::Test).unwrap()), (&[1, 0][..], &[false, true][..]));

    let files = [
        ("raw/num-node-dict", "author,paper\n2,3\n"),
        ("raw/triplet-type-list", "author,writes,paper\n"),
        ("raw/relations/author___writes___paper/edge", "0,2\n1,0\n"),
        ("raw/node-feat/paper/node-feat", "1\n2\n3\n"),
        ("raw/node-label/paper/node-label", "0\n1\n0\n"),
        ("split/time/paper/train", "0\n2\n"),
    ];
    let typed = write_ogb(&sandbox, "mag", &files);
    assert_eq!((Vec::from_iter(typed.node_types()), typed.num_edges()), (vec![("author", 2), ("paper", 3)], 2));
    assert_eq!(typed.field("train_mask.paper").unwrap().column(0), array![1.0, 0.0, 1.0]);

    sandbox.write("hiv/raw/edge.csv.gz", gzip(b"0,2\n1,0\n"));
    sandbox.fails("inspect hiv", 2, &["edge.csv.gz", "line 1: expected a whole number below 2"]);
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_tables_are_edges_and_features() {
    use parquet::data_type::{DoubleType, Int64Type};
    use parquet::file::writer::SerializedFileWriter;

    // Two columns of whole numbers, and one of doubles.
    let table = |names: [&str; 3], whole: [&[i64]; 2], doubles: &[f64]| {
        let [first, second, third] = names;
        let schema =
            format!("message t {{ required int64 {first}; required int64 {second}; required double {third}; }}");
        let schema = parquet::schema::parser::parse_message_type(&schema).unwrap();
        let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        for position in 0..3 {
            let mut column = group.next_column().unwrap().unwrap();
            match whole.get(position) {
                Some(values) => column.typed::<Int64Type>().write_batch(values, None, None).unwrap(),
                None => column.typed::<DoubleType>().write_batch(doubles, None, None).unwrap(),
            };
            column.close().unwrap();
        }
        group.close().unwrap();
        file.into_inner().unwrap()
    };
    let (edges, sandbox) = (table(["dst", "src", "weight"], [&[1, 2], &[0, 1]], &[0.5, 2.0]), Sandbox::new());
    sandbox.write("nodes", table(["id", "kind", "size"], [&[2, 0, 1], &[1, 0, 0]], &[2.5, 0.5, 1.5]));
    let graph = read(&edges, None, ReadOptions::new().features(sandbox.path("nodes")).label_column("kind")).unwrap();
    assert_eq!((arrows(&graph).as_str(), graph.labels().unwrap()), ("0>1 1>2", &[0, 0, 1][..]));
    assert_eq!(graph.field("edge_weight").unwrap(), array![[0.5], [2.0]]);
    assert_eq!(graph.field("x").unwrap(), array![[0.5], [1.5], [2.5]]);
    assert_refused(&edges[..edges.len() - 20], "Parquet");
}

#[test]
fn other_well_known_formats_are_named_with_a_way_to_convert_them() {
    let tar = [&b"edges.txt"[..], &[0; 248], b"ustar\0", &[0; 249], b"0 1\n"].concat();
    for (bytes, cause) in [
        (&b"graph [\n  node [ id 0 ]\n]\n"[..], "GML, which is not read; convert it with `networkx."),
        (b"*Vertices 2\n1 \"a\"\n2 \"b\"\n*Edges\n1 2\n", "Pajek"),
        (b"{\"nodes\": [{\"id\": 0}], \"links\": []}", "JSON"),
        (b"[[0, 1], [1, 2]]", "JSON"),
        (b"digraph g {\n a -> b\n}", "DOT"),
        (b"<?xml version=\"1.0\"?><svg/>", "XML with the root"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (&tar, "a tar archive"),
        (&gzip(&tar), "a tar archive"),
    ] {
        assert_refused(bytes, cause);
    }
}
