//! Training on several devices: split steps, replicas, what saves traffic, and lost devices.

use wgnn::unstable::{Fault, gpu_of};
use wgnn::{
    Batches, Device, Graph, HaloPrecision, HotRows, Layer, Loss, Model, Optimizer, Options, Report, Schedule, Sharing,
    Strategy, Trainer, Training,
};

use crate::support::{SPLITS, activity, gpu, several};
use crate::training_support::{communities, dropout, fitted, layers, trainer, weights};

/// Adam would make much of the rounding in gradients that should be zero.
fn sgd(epochs: usize) -> Training {
    Training::new().epochs(epochs).learning_rate(0.1).optimizer(Optimizer::sgd(0.9, 0.0, false))
}

fn shared(training: Training, sharing: Sharing) -> Training {
    training.options(Options::new().sharing(sharing))
}

fn by_graph() -> Sharing {
    Sharing::new().strategy(Strategy::Graph)
}

/// Without statistics of a batch, which each replica would take of its own share.
fn plain(width: usize) -> [Layer; 4] {
    [Layer::sage(6, 16), Layer::new("ReLU"), dropout(0.2), Layer::sage(16, width)]
}

/// With every edge drawn, a node's output does not depend on the rest of its batch.
fn sampled(epochs: usize) -> Training {
    sgd(epochs).batches(Batches::new().size(100).fan_out([usize::MAX; 2]))
}

#[track_caller]
fn assert_same_course(mut actual: Trainer, expected: &mut Trainer) -> Report {
    actual.fit().unwrap();
    expected.fit().unwrap();
    for (own, other) in actual.history().iter().zip(expected.history()) {
        approx::assert_relative_eq!(own.loss, other.loss, max_relative = 1e-3);
        let [own, other] = [own, other].map(|epoch| epoch.validation.as_ref().unwrap());
        approx::assert_relative_eq!(own.loss, other.loss, max_relative = 1e-3);
        assert_eq!(own.examples, other.examples);
    }
    for (own, other) in weights(&actual).values().zip(weights(expected).values()) {
        approx::assert_abs_diff_eq!(own, other, epsilon = 1e-3);
    }
    let (report, other) = (actual.report().unwrap(), expected.report().unwrap());
    approx::assert_relative_eq!(report.test.as_ref().unwrap().loss, other.test.unwrap().loss, max_relative = 1e-3);
    report
}

#[test]
fn every_strategy_takes_one_devices_steps() {
    let molecules = Graph::generate("batch:graphs=40,features=6").unwrap();
    let molecules = molecules.with_labels(&Vec::from_iter((0..40).map(|graph| graph % 2)));
    let pooled = layers(8).into_iter().chain([Layer::new("global_mean_pool"), Layer::linear(8, 2)]).collect();
    let tasks: [(_, Vec<_>, _); 3] = [
        (communities(), layers(3).into(), sgd(4)),
        (communities(), plain(8).into(), sgd(3).links("edge_index")),
        (molecules, pooled, sgd(2).batches(Batches::new().size(12))),
    ];
    for (graph, layers, training) in tasks {
        let mut alone = trainer(&Device::cpu(), layers.clone(), &graph, training.clone());
        for strategy in SPLITS {
            let training = shared(training.clone(), Sharing::new().strategy(strategy));
            let team = assert_same_course(trainer(&several("cccc"), layers.clone(), &graph, training), &mut alone)
                .team
                .unwrap();
            assert!(
                team.strategy == strategy.to_string() && team.sent_bytes > 0 && team.sent_bytes == team.predicted_bytes
            );
        }
    }
}

#[test]
fn replicas_take_one_devices_steps_and_the_same_every_time() {
    let graph = communities();
    for (width, training) in [
        (3, sampled(3)),
        (8, sampled(1).links("edge_index").batches(Batches::new().size(2000).fan_out([usize::MAX; 2]))),
    ] {
        let mut alone = trainer(&Device::cpu(), plain(width), &graph, training.clone());
        let run = || trainer(&several("ccc"), plain(width), &graph, training.clone());
        let team = assert_same_course(run(), &mut alone).team.unwrap();
        assert!(team.strategy == "data-parallel" && team.gradient_bytes > 0 && team.sent_bytes == team.predicted_bytes);
        let [first, second] = [run(), run()].map(|mut trainer| trainer.fit().map(|()| weights(&trainer)).unwrap());
        assert_eq!(first, second);
    }
    // Some members have no example of such a batch.
    let tiny = sgd(1).learning_rate(0.001).batches(Batches::new().size(2).fan_out([usize::MAX; 2]));
    assert_same_course(
        trainer(&several("ccc"), plain(3), &graph, tiny.clone()),
        &mut trainer(&Device::cpu(), plain(3), &graph, tiny),
    );
}

#[test]
fn weights_clipping_schedules_and_bpr_do_not_depend_on_the_devices() {
    let (graph, batches) = (communities(), Batches::new().size(2000).fan_out([usize::MAX; 2]));
    let weighted = |training: Training| training.class_weights([0.1, 1.0, 5.0]).warmup(1);
    let ranked = sgd(2).links("edge_index").loss(Loss::Bpr);
    let (whole, by_replica) = (&SPLITS[..], &[Strategy::Auto][..]);
    for (width, training, strategies) in [
        (3, weighted(sgd(3)), whole),
        (3, weighted(sampled(3)), by_replica),
        (8, ranked.clone(), whole),
        (8, ranked.batches(batches), by_replica),
    ] {
        let training = training.clip_norm(0.1).schedule(Schedule::exponential(0.5));
        let mut alone = trainer(&Device::cpu(), plain(width), &graph, training.clone());
        for &strategy in strategies {
            let training = shared(training.clone(), Sharing::new().strategy(strategy));
            assert_same_course(trainer(&several("cccc"), plain(width), &graph, training), &mut alone);
        }
    }
}

#[test]
fn spread_caches_serve_more_reads_than_copied_ones() {
    let (graph, device) = (communities(), several("ggg"));
    let cached = sgd(2).batches(Batches::new().size(100).fan_out([usize::MAX; 2]).cache(32 * 200));
    let mut alone = trainer(&Device::cpu(), plain(3), &graph, sampled(2));
    let mut run =
        |sharing| assert_same_course(trainer(&device, plain(3), &graph, shared(cached.clone(), sharing)), &mut alone);
    let [copied, spread] = [HotRows::Copied, HotRows::Spread].map(|hot_rows| {
        let report = run(Sharing::new().hot_rows(hot_rows));
        assert_eq!(report.team.unwrap().hot_rows, Some(hot_rows));
        report.features.map(|traffic| traffic.hits as f64 / traffic.reads as f64).unwrap()
    });
    assert!(copied < 0.5 && spread > 0.8, "{copied}, {spread}");
    assert!(run(Sharing::new()).team.unwrap().hot_rows.is_some());
}

#[test]
fn what_saves_traffic_still_learns() {
    let (graph, device) = (communities(), several("cccc"));
    let run = |training: &Training, sharing| {
        let report = fitted(trainer(&device, plain(3), &graph, shared(training.clone(), sharing)));
        assert!(report.test.unwrap().accuracy.unwrap() >= 0.9);
        report.team.unwrap()
    };
    let whole = Training::new().epochs(40);
    let exact = run(&whole, by_graph());
    for (sharing, most) in [
        (by_graph().halo(HaloPrecision::F16), 0.6),
        (by_graph().halo(HaloPrecision::Int8), 0.7),
        (by_graph().staleness(3), 0.25),
    ] {
        let team = run(&whole, sharing);
        assert!(team.halo_bytes as f64 <= most * exact.halo_bytes as f64, "{team:?} beside {exact:?}");
        assert!(team.gradient_bytes == exact.gradient_bytes && team.sent_bytes == team.predicted_bytes);
    }
    assert!(run(&whole, by_graph().gradient_share(0.1)).gradient_bytes < exact.gradient_bytes / 3);

    let batches = Training::new().epochs(4).batches(Batches::new().size(20).fan_out([5, 5]));
    let exact = run(&batches, Sharing::new());
    for sharing in [Sharing::new().gradient_share(0.1), Sharing::new().local_steps(12)] {
        assert!(run(&batches, sharing).sent_bytes < exact.sent_bytes / 2);
    }
}

#[test]
fn training_outlives_a_device() {
    let graph = communities();
    for training in [shared(sgd(4), by_graph()), sampled(4)] {
        let victim = gpu();
        let device = Device::several([victim.clone(), Device::cpu(), Device::cpu()]).unwrap();
        let mut together = trainer(&device, plain(3), &graph, training.clone());
        together.epoch().unwrap();
        gpu_of(&victim, "injecting").unwrap().inject(Fault::Loss, 5);
        let report = assert_same_course(together, &mut trainer(&Device::cpu(), plain(3), &graph, training));
        assert_eq!(report.team.unwrap().lost, [victim.name()]);
    }
}

#[test]
fn training_outlives_the_one_device_that_auto_chose() {
    let graph = communities();
    for epochs_before in [0, 2, 4] {
        let adapters = [gpu(), gpu()];
        let device = Device::several(adapters.clone()).unwrap();
        let mut probe = trainer(&device, plain(3), &graph, sgd(1));
        let second_works = activity(&adapters[1], || probe.fit().unwrap()).submissions > 0;
        let victim = &adapters[usize::from(second_works)];
        assert_eq!(probe.report().unwrap().device, victim.name(), "so small a graph is not worth a split");

        let mut alone = trainer(&device, plain(3), &graph, sgd(4));
        (0..epochs_before).for_each(|_| assert!(alone.epoch().unwrap().is_some()));
        gpu_of(victim, "injecting").unwrap().inject(Fault::Loss, 0);
        if epochs_before < 4 {
            assert_eq!(alone.epoch().unwrap().unwrap().number, epochs_before + 1);
        } else {
            assert_eq!(alone.report().unwrap().epochs, 4);
        }
        let report = assert_same_course(alone, &mut trainer(&Device::cpu(), plain(3), &graph, sgd(4)));
        assert_eq!((report.epochs, report.team.unwrap().lost), (4, vec![victim.name()]));
    }
}

#[test]
fn a_checkpoint_goes_on_with_other_devices() {
    let (graph, folder) = (communities(), tempfile::tempdir().unwrap());
    for (name, training) in [("whole", shared(sgd(4), by_graph())), ("sampled", sampled(4))] {
        let saving = training.clone().checkpoint(folder.path().join(name));
        trainer(&several("cc"), plain(3), &graph, saving.clone().epochs(2)).fit().unwrap();
        let resumed = trainer(&several("ccc"), plain(3), &graph, saving);
        assert_eq!(resumed.history().len(), 2);
        assert_same_course(resumed, &mut trainer(&Device::cpu(), plain(3), &graph, training));
    }
}

#[test]
fn settings_that_would_do_nothing_are_refused() {
    let graph = communities();
    let model = Model::untrained(plain(3), &graph, 0).unwrap();
    for (training, cause) in [
        (shared(sgd(1), Sharing::new().local_steps(2)), "fan-out"),
        (shared(sampled(1), Sharing::new().staleness(1)), "no halos"),
        (shared(sampled(1), Sharing::new().local_steps(2).gradient_share(0.1)), "local steps"),
        (shared(sgd(1).links("edge_index"), Sharing::new().staleness(1)), "same graph"),
        (shared(sgd(1), Sharing::new().gradient_share(f64::NAN)), "NaN"),
    ] {
        let message = Trainer::new(&several("cc"), &model, &graph, training).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn halos_stay_stale_under_a_memory_limit_and_validation_is_exact() {
    let (graph, device, sharing) = (communities(), several("gc"), by_graph().staleness(3).halo(HaloPrecision::Int8));
    let [free, limited] = [Options::new(), Options::new().memory_limit(1 << 30)].map(|options| {
        let mut trainer = trainer(&device, plain(3), &graph, sgd(8).options(options.sharing(sharing.clone())));
        trainer.fit().unwrap();
        let (report, last) = (trainer.report().unwrap(), trainer.history()[7].validation.clone().unwrap());
        approx::assert_relative_eq!(report.validation.unwrap().loss, last.loss, max_relative = 2e-6);
        (report.team.unwrap(), weights(&trainer))
    });
    assert!(free == limited && free.0.sent_bytes == free.0.predicted_bytes);
}
