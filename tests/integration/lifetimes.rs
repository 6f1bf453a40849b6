//! Weights are replaced without redoing anything else.

use wgnn::ndarray::Array2;
use wgnn::{Batches, Device, ErrorKind, Model, Options, Session, Weights};

use crate::support::{activity, assert_close, fixtures, generated, gpu, gpu_binding, model, on_cpu, several, split_by};

fn scaled(model: &Model, factor: f32) -> Weights {
    model.state_dict().fold(Weights::new(), |weights, (name, tensor)| weights.with(name, &(&tensor * factor + 0.01)))
}

#[test]
fn replaced_weights_give_the_answer_of_a_model_that_has_them() {
    for own in fixtures().filter(|own| own.model.state_dict().next().is_some()) {
        let mut fresh = Session::new(&Device::reference(), &own.model).unwrap();
        fresh.set_weights(scaled(&own.model, 0.9)).unwrap();
        let (expected, mut session) =
            (fresh.run(&own.graph).unwrap(), Session::new(&Device::cpu(), &own.model).unwrap());
        assert_ne!(session.run(&own.graph).unwrap(), expected, "{}", own.name);
        session.set_weights(scaled(&own.model, 0.9)).unwrap();
        assert_close(&session.run(&own.graph).unwrap(), &expected, 1e-4, &own.name);
        // Back again, against PyG.
        session
            .set_weights(own.model.state_dict().fold(Weights::new(), |all, (name, tensor)| all.with(name, &tensor)))
            .unwrap();
        assert_close(&session.run(&own.graph).unwrap(), &own.expected, 1e-4, &own.name);
    }
}

#[test]
fn replacing_weights_compiles_nothing_and_leaves_the_graph_on_the_device() {
    let graph = generated("uniform:nodes=3000,edges=40000", 1);
    for (name, changes_a_shader) in [("gcn", false), ("gat", false), ("gin", true)] {
        let (device, model) = (gpu(), model(name));
        let (mut session, mut plain) =
            (Session::new(&device, &model).unwrap(), Session::new(&Device::cpu(), &model).unwrap());
        let first = activity(&device, || drop(session.run(&graph).unwrap()));
        for (turn, factor) in [0.9, 0.8, 0.7].into_iter().enumerate() {
            [&mut session, &mut plain].into_iter().for_each(|own| own.set_weights(scaled(&model, factor)).unwrap());
            let again = activity(&device, || {
                assert_close(&session.run(&graph).unwrap(), &plain.run(&graph).unwrap(), 1e-4, name)
            });
            assert!(again.compilations == 0 || changes_a_shader && turn == 0, "{name}: {again:?}");
            assert!(again.written_bytes < first.written_bytes / 20, "{name}: {again:?} after {first:?}");
        }
    }
}

#[test]
fn replaced_weights_reach_tiles_shares_and_chosen_nodes() {
    let (model, graph) = (model("gcn"), generated("rmat:nodes=512,edges=4000", 1));
    let mut plain = Session::new(&Device::cpu(), &model).unwrap();
    plain.set_weights(scaled(&model, 0.5)).unwrap();
    let expected = plain.run(&graph).unwrap();
    for (device, options) in [(gpu_binding(8 << 10), Options::new()), (several("cc"), split_by(wgnn::Strategy::Graph))]
    {
        let mut session = Session::with_options(&device, &model, options).unwrap();
        let all = Vec::from_iter(0..512);
        session.run(&graph).and_then(|_| session.run_nodes(&graph, &all, &Batches::new())).unwrap();
        session.set_weights(scaled(&model, 0.5)).unwrap();
        assert_close(&session.run_nodes(&graph, &all, &Batches::new()).unwrap(), &expected, 1e-4, "chosen nodes");
        assert_close(&session.run(&graph).unwrap(), &expected, 1e-4, "all nodes");
    }
}

#[test]
fn weights_that_do_not_suit_are_refused_and_change_nothing() {
    let (model, graph) = (model("gcn"), generated("grid:nodes=100", 1));
    let (mut session, (name, tensor)) =
        (Session::new(&Device::cpu(), &model).unwrap(), model.state_dict().next().unwrap());
    for (weights, cause) in [
        (Weights::new().with("absent", &tensor), "no weight `absent`"),
        (Weights::new().with(name, &Array2::<f32>::zeros((1, 99))), "expected the shape"),
        (Weights::new().with(name, &(&tensor * f32::NAN)), "NaN"),
    ] {
        let error = session.set_weights(weights).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(session.run(&graph).unwrap(), on_cpu(&model, &graph));
}
