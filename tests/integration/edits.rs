//! Adding and removing edges.

use wgnn::ndarray::{Array2, array};
use wgnn::unstable::Random;
use wgnn::{Graph, Session};

use crate::support::{activity, assert_refused, gpu, model, on_cpu};

#[test]
fn an_edited_graph_is_the_one_that_would_be_built_anew_and_a_session_follows_it_without_compiling() {
    let (model, device, mut random) = (model("gat-edges"), gpu(), Random::new(1));
    let x = Array2::from_shape_fn((40, 6), |(row, column)| ((row * 7 + column) % 11) as f32 / 11.0);
    let attributes =
        |edges: &[(u32, u32, f32)]| Array2::from_shape_fn((edges.len(), 3), |(at, own)| edges[at].2 + own as f32);
    let weights = |edges: &[(u32, u32, f32)]| Array2::from_shape_fn((edges.len(), 1), |(at, _)| edges[at].2);
    let ends = |edges: &[(u32, u32, f32)]| Vec::from_iter(edges.iter().map(|edge| (edge.0, edge.1)));
    let anew = |edges: &[(u32, u32, f32)]| {
        let graph = Graph::from_edges(40, ends(edges)).unwrap().with_features(&x).unwrap();
        graph.with_field("edge_attr", &attributes(edges)).unwrap().with_field("edge_weight", &weights(edges)).unwrap()
    };
    let mut some = |count| {
        Vec::from_iter(
            (0..count).map(|_| (random.below(40) as u32, random.below(40) as u32, random.below(99) as f32 / 99.0)),
        )
    };
    let (mut edges, mut session) = (some(200), Session::new(&device, &model).unwrap());
    let mut graph = anew(&edges);
    session.specialize(&anew(&some(400))).unwrap();
    let frames = activity(&device, || {
        for frame in 0..12 {
            let (added, removed) = (some(frame % 4 * 3), [ends(&edges)[frame], ends(&edges)[50], (39, 39)]);
            graph = graph
                .clone()
                .with_added_edges(
                    "edge_index",
                    ends(&added),
                    &[("edge_attr", attributes(&added).view()), ("edge_weight", weights(&added).view())],
                )
                .unwrap();
            graph = graph
                .clone()
                .without_edges("edge_index", removed)
                .unwrap()
                .without_edges_at("edge_index", [frame])
                .unwrap();
            edges.extend(added);
            edges.retain(|edge| !removed.contains(&(edge.0, edge.1)));
            edges.remove(frame);
            assert_eq!((graph.edges(), graph.field("edge_attr")), (ends(&edges), Some(attributes(&edges))));
            assert_eq!(on_cpu(&model, &graph), on_cpu(&model, &anew(&edges)));
            crate::support::assert_close(&session.run(&graph).unwrap(), &on_cpu(&model, &graph), 1e-4, "a frame");
        }
    });
    assert_eq!(frames.compilations, 0);
}

#[test]
fn an_edit_names_what_is_wrong_and_leaves_other_lists_alone() {
    let (list, one) = ("edge_index.a.to.b", array![[1.0]]);
    let graph = Graph::from_node_types([("a", 2), ("b", 3)]).unwrap().with_edges(list, [(0, 2)]).unwrap();
    let graph = graph.with_edges("edge_index.b.to.a", [(1, 1)]).unwrap().with_field("edge_attr.b.to.a", &one).unwrap();
    let graph = graph.with_field("edge_attr.a.to.b", &one).unwrap().with_field("w.a.to.b", &one).unwrap();
    let add = |edge, fields: &[_]| graph.clone().with_added_edges(list, [edge], fields);
    let both = [("edge_attr.a.to.b", one.view()), ("w.a.to.b", one.view())];
    assert_refused(add((0, 0), &[]), &["`edge_attr.a.to.b`, `w.a.to.b`"]);
    assert_refused(add((0, 0), &[("edge_attr.b.to.a", one.view())]), &["no field `edge_attr.b.to.a`", "`w.a.to.b`"]);
    assert_refused(add((2, 0), &both), &["edge 0: source node 2"]);
    let (wide, infinite) = (array![[1.0, 2.0]], array![[f32::INFINITY]]);
    assert_refused(add((0, 0), &[both[0], ("w.a.to.b", wide.view())]), &["expected 1 × 1", "found 1 × 2"]);
    assert_refused(add((0, 0), &[both[0], ("w.a.to.b", infinite.view())]), &["w.a.to.b: row 0"]);
    assert_refused(graph.clone().without_edges_at(list, [1]), &["one of 1 edges, found 1"]);
    assert_refused(graph.clone().without_edges("edge_index.a.to.a", []), &[list]);
    assert_eq!(add((1, 0), &both).unwrap().edges_in(list).unwrap(), [(0, 2), (1, 0)]);

    let replaced = graph.with_edges(list, [(1, 1)]).unwrap();
    assert_eq!(Vec::from_iter(replaced.field_widths()), [("edge_attr.b.to.a", 1)]);
}
