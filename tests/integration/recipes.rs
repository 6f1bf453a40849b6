//! Custom losses, clipping and early stopping. The Python tests compare the other settings of a recipe with PyTorch.

use wgnn::custom::Value;
use wgnn::ndarray::Array2;
use wgnn::{Device, Graph, Layer, Loss, Model, Optimizer, Options, Reduce, Score, Scores, Trainer, Training};

use crate::support::{assert_refused, devices, gpu, gpu_binding};
use crate::training_support::{NODES, class_of, communities, layers, trainer, weights};

fn sgd(epochs: usize) -> Training {
    Training::new().epochs(epochs).learning_rate(0.1).optimizer(Optimizer::sgd(0.0, 0.0, false))
}

/// Numbers to predict, of which every seventh is unknown.
fn with_numbers() -> Graph {
    let target = |(node, column)| if (node + column) % 7 == 0 { f32::NAN } else { (class_of(node) * column) as f32 };
    communities().with_targets(&Array2::from_shape_fn((NODES, 3), target)).unwrap()
}

#[test]
fn a_custom_loss_takes_the_steps_of_the_loss_that_it_spells_out() {
    let (output, targets) = (Value::input(0), Value::input(1));
    let cross_entropy = 0.0 - (output.apply(Layer::new("LogSoftmax")) * &targets).reduce_columns(Reduce::Sum, 1);
    let cases = [
        (communities(), cross_entropy, Loss::CrossEntropy),
        (with_numbers(), (&output - &targets).call("abs"), Loss::MeanAbsoluteError),
    ];
    for (graph, terms, loss) in cases {
        let run = |device: &Device, training| {
            let mut trainer = trainer(device, [Layer::sage(6, 3)], &graph, training);
            trainer.fit().unwrap();
            (trainer.report().unwrap(), trainer.history()[2].loss, weights(&trainer))
        };
        let (expected_report, expected_loss, expected) = run(&Device::reference(), sgd(3).loss(loss));
        for device in devices() {
            let (report, last_loss, learned) = run(&device, sgd(3).custom_loss(&terms));
            let [test, expected_test] = [&report, &expected_report].map(|own| own.test.clone().unwrap());
            assert_eq!((report.loss, test.accuracy), (Loss::Custom, expected_test.accuracy));
            approx::assert_relative_eq!(last_loss, expected_loss, max_relative = 1e-5);
            approx::assert_relative_eq!(test.loss, expected_test.loss, max_relative = 1e-5);
            learned.iter().for_each(|(name, own)| approx::assert_abs_diff_eq!(own, &expected[name], epsilon = 1e-5));
        }
    }
}

#[test]
fn a_custom_loss_that_cannot_be_used_is_refused() {
    let (graph, errors) = (with_numbers(), Value::input(0) - Value::input(1));
    let model = Model::untrained([Layer::sage(6, 3)], &graph, 0).unwrap();
    for (terms, cause) in [
        (errors.source().reduce(Reduce::Sum), "that example's output and targets alone"),
        (&errors * Value::degree(), "that example's output and targets alone"),
        (errors.linear("mix", 3, 3), "mix.weight"),
        (Value::concat([errors.clone(), errors.clone()]), "the output's 3, found 6"),
        (errors.reduce_columns(Reduce::Sum, 1), "some targets are unknown"),
        (Value::input(1).call("abs"), "does not read input 0"),
        (&errors * Value::input(2), "$2"),
    ] {
        let refused = Trainer::new(&Device::cpu(), &model, &graph, sgd(1).custom_loss(&terms));
        assert_refused(refused, &["the custom loss", cause]);
    }
}

#[test]
fn a_clipped_step_has_the_length_of_the_norm_however_it_is_planned() {
    let (graph, layers) = (communities(), [Layer::sage(6, 64), Layer::new("ReLU"), Layer::sage(64, 3)]);
    let limited = Options::new().memory_limit(200 << 10);
    for (device, options) in [
        (Device::reference(), Options::new()),
        (Device::cpu(), Options::new()),
        (gpu_binding(32 << 10), Options::new()),
        (gpu(), limited),
    ] {
        let mut trainer = trainer(&device, layers.clone(), &graph, sgd(1).clip_norm(0.05).options(options));
        let before = weights(&trainer);
        trainer.fit().unwrap();
        let squares: f32 = weights(&trainer).iter().map(|(name, after)| (after - &before[name]).pow2().sum()).sum();
        approx::assert_relative_eq!(squares.sqrt(), 0.1 * 0.05, max_relative = 1e-4);
    }
}

#[test]
fn early_stopping_keeps_the_best_epoch_by_the_monitored_scores() {
    let (graph, patience) = (communities(), 4);
    let run = |monitored: &[Score]| {
        let training = Training::new().learning_rate(0.2).patience(patience).monitor(monitored.iter().copied());
        let mut trainer = trainer(&Device::cpu(), layers(3), &graph, training);
        trainer.fit().unwrap();
        let (report, history) = (trainer.report().unwrap(), trainer.history());
        let scores = Vec::from_iter(history.iter().map(|epoch| epoch.validation.clone().unwrap()));
        let kept_loss = scores[report.kept_epoch - 1].loss;
        approx::assert_relative_eq!(report.validation.unwrap().loss, kept_loss, max_relative = 1e-4);
        (report.kept_epoch, scores)
    };
    let first_best = |scores: &[Scores], cost: fn(&Scores) -> f64| {
        1 + (0..scores.len()).min_by(|&a, &b| cost(&scores[a]).total_cmp(&cost(&scores[b]))).unwrap()
    };
    let costs: [fn(&Scores) -> f64; 2] = [|own| own.loss, |own| -own.accuracy.unwrap()];

    let (kept, scores) = run(&[Score::Accuracy]);
    assert_eq!((kept, scores.len()), (first_best(&scores, costs[1]), kept + patience));
    assert_ne!(kept, first_best(&scores, costs[0]));

    let (kept, scores) = run(&[Score::Loss, Score::Accuracy]);
    let latest_gain = costs.map(|cost| first_best(&scores, cost)).into_iter().max().unwrap();
    let is_best_so_far = |number: &usize| {
        costs.iter().all(|cost| scores[..*number].iter().all(|own| cost(own) >= cost(&scores[number - 1])))
    };
    assert_eq!((Some(kept), scores.len()), ((1..=scores.len()).rfind(is_best_so_far), latest_gain + patience));
}
