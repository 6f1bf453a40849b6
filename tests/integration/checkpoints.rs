//! Checkpoints: resuming from them, refusing them, and keeping them good.

use wgnn::ndarray::Array2;
use wgnn::{Batches, Device, ErrorKind, Graph, Layer, Model, Optimizer, Schedule, Score, Trainer, Training};

use crate::support::{gpu, on_cpu};
use crate::training_support::{NODES, communities, layers, trainer, weights};

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one() {
    let graph = communities();
    let ways = [
        Training::new().patience(3),
        Training::new().batches(Batches::new().size(200).fan_out([4, 4])),
        Training::new().links("edge_index"),
    ];
    for (device, training) in [Device::cpu(), gpu()].iter().flat_map(|device| ways.iter().map(move |way| (device, way)))
    {
        let folder = tempfile::tempdir().unwrap();
        let run = |training: Training| {
            let mut trainer = trainer(device, layers(3), &graph, training);
            let resumed = trainer.history().len();
            trainer.fit().unwrap();
            (
                resumed,
                weights(&trainer),
                Vec::from_iter(trainer.history().iter().map(|epoch| (epoch.loss, epoch.validation.clone()))),
            )
        };
        let [_, resumed] =
            [2, 5].map(|epochs| run(training.clone().epochs(epochs).checkpoint(folder.path().join("run"))));
        let unbroken = run(training.clone().epochs(5));
        assert_eq!((resumed.0, resumed.1, resumed.2), (2, unbroken.1, unbroken.2));
    }
}

#[test]
fn a_run_with_a_schedule_clipping_and_early_stopping_resumes_from_any_epoch() {
    let graph = communities();
    let training =
        Training::new().learning_rate(0.3).optimizer(Optimizer::adam_w([0.9, 0.999], 1e-8)).weight_decay(0.1);
    let training =
        training.warmup(2).schedule(Schedule::cosine(20, 0.01)).clip_norm(0.5).class_weights([1.0, 2.0, 0.5]);
    let training = training.patience(2).monitor([Score::Accuracy]);
    for device in [Device::cpu(), gpu()] {
        let run = |training: Training| {
            let mut trainer = trainer(&device, [Layer::sage(6, 3)], &graph, training);
            trainer.fit().unwrap();
            let course = trainer.history().iter().map(|own| (own.loss, own.learning_rate, own.validation.clone()));
            (Vec::from_iter(course), weights(&trainer))
        };
        let (unbroken, folder) = (run(training.clone()), tempfile::tempdir().unwrap());
        let (stopped_at, saved) = (unbroken.0.len(), training.clone().checkpoint(folder.path().join("run")));
        assert!((4..20).contains(&stopped_at), "{stopped_at}");
        (1..stopped_at).for_each(|epochs| assert_eq!(run(saved.clone().epochs(epochs)).0, unbroken.0[..epochs]));
        assert_eq!(run(saved), unbroken);
    }
}

#[test]
fn a_checkpoint_of_another_run_is_refused_and_kept() {
    let (folder, graph, cpu) = (tempfile::tempdir().unwrap(), communities(), Device::cpu());
    let (path, model) = (folder.path().join("run"), Model::untrained(layers(3), &graph, 0).unwrap());
    let training = Training::new().epochs(1).checkpoint(&path);
    Trainer::new(&cpu, &model, &graph, training.clone()).unwrap().fit().unwrap();
    let bytes = std::fs::read(&path).unwrap();
    let refusal = |model: &Model, graph: &Graph, training: &Training| {
        Trainer::new(&cpu, model, graph, training.clone()).unwrap_err().to_string()
    };
    assert!(refusal(&model, &graph, &training.clone().learning_rate(0.5)).contains("`learning_rate` is 0.01"));
    assert!(refusal(&Model::untrained(layers(3), &graph, 1).unwrap(), &graph, &training).contains("another model"));
    assert!(refusal(&model, &graph, &training.clone().schedule(Schedule::exponential(0.5))).contains("`schedule`"));
    let other_labels = Vec::from_iter((0..NODES as i64).map(|node| node % 2));
    assert!(refusal(&model, &graph.clone().with_labels(&other_labels), &training).contains("other labels"));
    assert!(refusal(&model, &graph, &training.clone().split_seed(1)).contains("another split"));
    assert_eq!(std::fs::read(&path).unwrap(), bytes);

    let (mut flipped, mut newer) = (bytes.clone(), bytes.clone());
    *flipped.last_mut().unwrap() ^= 1;
    let key = br#"\"format\":"#;
    newer[bytes.windows(key.len()).position(|own| own == key).unwrap() + key.len()] = b'9';
    for (damaged, cause) in [(&flipped[..], "checksum"), (&bytes[..bytes.len() / 2], "truncated"), (&newer, "found 9")]
    {
        std::fs::write(&path, damaged).unwrap();
        assert!(refusal(&model, &graph, &training).contains(cause), "{cause}");
    }
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint() {
    let graph = communities().with_targets(&Array2::from_elem((NODES, 1), 5.0)).unwrap();
    for device in [Device::cpu(), gpu()] {
        let folder = tempfile::tempdir().unwrap();
        let training = Training::new().learning_rate(300.0).optimizer(Optimizer::sgd(0.0, 0.0, false));
        let start = || {
            trainer(
                &device,
                [Layer::gcn(6, 1)],
                &graph,
                training.clone().checkpoint(folder.path().join("run")).checkpoint_every(1),
            )
        };
        let mut diverging = start();
        let cause = diverging.fit().unwrap_err();
        let good = diverging.history().len();
        assert!(cause.kind() == ErrorKind::Numeric && good > 1 && diverging.model().is_err());
        let parts = [format!("step {} ", good + 1), format!("still has epoch {good}")];
        assert!(parts.iter().all(|part| cause.to_string().contains(part)), "{cause}");
        let resumed = start();
        assert!(
            resumed.history().len() == good
                && on_cpu(&resumed.model().unwrap(), &graph).iter().all(|value| value.is_finite())
        );
    }
}
