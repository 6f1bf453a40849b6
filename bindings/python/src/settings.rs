//! Keyword arguments as the library's settings.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgnn::{
    Batches, ColdPath, Column, Ids, Loss, Optimizer, Options, Precision, Ranking, ReadOptions, Schedule, Score,
    Sharing, Strategy, Training,
};

use crate::calls::{InputError, to_py_error};

type Value<'py> = Bound<'py, PyAny>;

/// Calls `apply` for each keyword argument that is not `None`. An error names its keyword.
fn applied<T>(start: T, keywords: &Bound<PyDict>, apply: impl Fn(T, &str, &Value) -> PyResult<T>) -> PyResult<T> {
    keywords.iter().filter(|(_, value)| !value.is_none()).try_fold(start, |settings, (name, value)| {
        let named = |cause: PyErr| InputError::new_err(format!("{name}: {}", cause.value(value.py())));
        apply(settings, &name.to_string(), &value).map_err(named)
    })
}

fn unknown() -> PyErr {
    InputError::new_err("there is no such setting")
}

fn one_of<T: Copy>(value: &impl ToString, choices: &[(&str, T)]) -> PyResult<T> {
    let (text, names) = (value.to_string(), Vec::from_iter(choices.iter().map(|choice| choice.0)));
    let found = choices.iter().find(|choice| choice.0 == text.replace('-', "_")).map(|choice| choice.1);
    found.ok_or_else(|| InputError::new_err(format!("expected {}, found {text:?}", names.join(" or "))))
}

/// Parses a number of bytes, or text such as `64MiB`.
fn bytes(value: &Value) -> PyResult<u64> {
    value.to_string().parse().map(|wgnn::ByteSize(bytes)| bytes).map_err(to_py_error)
}

/// Parses a list, or comma-separated text as on the command line.
fn items(value: &Value) -> PyResult<Vec<String>> {
    match value.extract::<String>() {
        Ok(text) => Ok(text.split(',').map(|item| item.trim().to_owned()).collect()),
        Err(_) => value.try_iter()?.map(|item| Ok(item?.to_string())).collect(),
    }
}

const STRATEGIES: [(&str, Strategy); 6] = [
    ("auto", Strategy::Auto),
    ("graph", Strategy::Graph),
    ("feature", Strategy::Feature),
    ("tensor", Strategy::Tensor),
    ("pipeline", Strategy::Pipeline),
    ("hybrid", Strategy::Hybrid),
];

pub fn options(keywords: &Bound<PyDict>) -> PyResult<Options> {
    applied(Options::new(), keywords, |own, name, value| {
        Ok(match name {
            "precision" => own.precision(one_of(value, &[("f32", Precision::F32), ("f16", Precision::F16)])?),
            "strategy" => own.sharing(Sharing::new().strategy(one_of(value, &STRATEGIES)?)),
            "reorder" => own.reorder(value.is_truthy()?),
            "memory_limit" => own.memory_limit(bytes(value)?),
            "offload_dir" => own.offload_dir(value.extract::<PathBuf>()?),
            _ => return Err(unknown()),
        })
    })
}

pub fn batches(keywords: &Bound<PyDict>) -> PyResult<Batches> {
    let rankings =
        [("degree", Ranking::Degree), ("page_rank", Ranking::PageRank), ("sampled_counts", Ranking::SampledCounts)];
    let edges = |count: i64| match count {
        -1 => Ok(usize::MAX),
        _ => count.try_into().map_err(|_| InputError::new_err(format!("expected a count or -1, found {count}"))),
    };
    applied(Batches::new(), keywords, |own, name, value| {
        Ok(match name {
            "batch_size" => own.size(value.extract()?),
            "fan_out" => {
                own.fan_out(value.extract::<Vec<i64>>()?.into_iter().map(edges).collect::<PyResult<Vec<_>>>()?)
            }
            "seed" => own.seed(value.extract()?),
            "output" => own.output(&value.to_string()),
            "cache" => own.cache(bytes(value)?),
            "ranking" => own.ranking(one_of(value, &rankings)?),
            "cold_path" => {
                own.cold_path(one_of(value, &[("staged", ColdPath::Staged), ("zero_copy", ColdPath::ZeroCopy)])?)
            }
            _ => return Err(unknown()),
        })
    })
}

pub fn training(keywords: &Bound<PyDict>) -> PyResult<Training> {
    let losses = [
        ("cross_entropy", Loss::CrossEntropy),
        ("ce", Loss::CrossEntropy),
        ("binary_cross_entropy", Loss::BinaryCrossEntropy),
        ("bce", Loss::BinaryCrossEntropy),
        ("mean_squared_error", Loss::MeanSquaredError),
        ("mse", Loss::MeanSquaredError),
        ("mean_absolute_error", Loss::MeanAbsoluteError),
        ("l1", Loss::MeanAbsoluteError),
        ("mae", Loss::MeanAbsoluteError),
        ("huber", Loss::Huber),
        ("bpr", Loss::Bpr),
    ];
    let scores = [
        ("loss", Score::Loss),
        ("accuracy", Score::Accuracy),
        ("roc_auc", Score::RocAuc),
        ("rmse", Score::Rmse),
        ("mae", Score::Mae),
        ("hits", Score::Hits),
        ("mrr", Score::Mrr),
    ];
    applied(Training::new(), keywords, |own, name, value| {
        Ok(match name {
            "epochs" => own.epochs(value.extract()?),
            "lr" => own.learning_rate(value.extract()?),
            "weight_decay" => own.weight_decay(value.extract()?),
            "loss" => own.loss(one_of(value, &losses)?),
            "seed" => own.seed(value.extract()?),
            "split_seed" => own.split_seed(value.extract()?),
            "split_column" => own.split_column(value.extract()?),
            "patience" => own.patience(value.extract()?),
            "monitor" => {
                own.monitor(items(value)?.iter().map(|name| one_of(name, &scores)).collect::<PyResult<Vec<_>>>()?)
            }
            "hits_at" => own.hits_at(value.extract()?),
            "class_weights" => own.class_weights(value.extract::<Vec<f64>>()?),
            "positive_weights" => own.positive_weights(value.extract::<Vec<f64>>()?),
            "huber_delta" => own.huber_delta(value.extract()?),
            "warmup" => own.warmup(value.extract()?),
            "clip_norm" => own.clip_norm(value.extract()?),
            "links" => own.links(&value.extract::<String>()?),
            "checkpoint" => own.checkpoint(value.extract::<PathBuf>()?),
            "tune" => own.tune(value.extract()?),
            "checkpoint_every" => own.checkpoint_every(value.extract()?),
            _ => return Err(unknown()),
        })
    })
}

/// Builds the optimizer that the `optimizer` keyword names. A setting of a different optimizer is an error.
pub fn optimizer(keywords: &Bound<PyDict>) -> PyResult<Optimizer> {
    let kind = applied("adam", keywords, |own, name, value| match name {
        "optimizer" => one_of(value, &["adam", "adamw", "sgd"].map(|kind| (kind, kind))),
        _ => Ok(own),
    })?;
    let (sgd, adam) =
        applied(((0.0, 0.0, false), ([0.9, 0.999], 1e-8)), keywords, |(mut sgd, mut adam), name, value| {
            match (name, kind == "sgd") {
                ("optimizer", _) => (),
                ("momentum", true) => sgd.0 = value.extract()?,
                ("dampening", true) => sgd.1 = value.extract()?,
                ("nesterov", true) => sgd.2 = value.extract()?,
                ("betas", false) => adam.0 = value.extract()?,
                ("eps", false) => adam.1 = value.extract()?,
                _ => return Err(InputError::new_err(format!("the optimizer `{kind}` has no such setting"))),
            }
            Ok((sgd, adam))
        })?;
    Ok(match kind {
        "sgd" => Optimizer::sgd(sgd.0, sgd.1, sgd.2),
        "adamw" => Optimizer::adam_w(adam.0, adam.1),
        _ => Optimizer::adam(adam.0, adam.1),
    })
}

/// Builds the schedule that the `schedule` keyword names. A setting of a different schedule is an error.
pub fn schedule(keywords: &Bound<PyDict>) -> PyResult<Schedule> {
    let kind = applied("constant", keywords, |own, name, value| match name {
        "schedule" => one_of(value, &["constant", "cosine", "linear", "step", "exponential"].map(|kind| (kind, kind))),
        _ => Ok(own),
    })?;
    let (epochs, rate, gamma) = applied((None, 0.0, None), keywords, |(epochs, rate, gamma), name, value| {
        Ok(match (name, kind) {
            ("schedule", _) => (epochs, rate, gamma),
            ("decay_epochs", "cosine" | "linear" | "step") => (Some(value.extract()?), rate, gamma),
            ("final_lr", "cosine" | "linear") => (epochs, value.extract()?, gamma),
            ("gamma", "step" | "exponential") => (epochs, rate, Some(value.extract()?)),
            _ => return Err(InputError::new_err(format!("the schedule `{kind}` has no such setting"))),
        })
    })?;
    let missing = |name: &str| InputError::new_err(format!("{name}: the schedule `{kind}` needs it"));
    let epochs = || epochs.ok_or_else(|| missing("decay_epochs"));
    Ok(match kind {
        "cosine" => Schedule::cosine(epochs()?, rate),
        "linear" => Schedule::linear(epochs()?, rate),
        "step" => Schedule::step(epochs()?, gamma.unwrap_or(0.1)),
        "exponential" => Schedule::exponential(gamma.ok_or_else(|| missing("gamma"))?),
        _ => Schedule::constant(),
    })
}

pub fn reading(keywords: &Bound<PyDict>) -> PyResult<ReadOptions> {
    use Column::{Feature, Relation, Skip, Source, Target, Weight};
    let columns = [
        ("source", Source),
        ("target", Target),
        ("weight", Weight),
        ("relation", Relation),
        ("feature", Feature),
        ("skip", Skip),
    ];
    applied(ReadOptions::new().recipes(true), keywords, |own, name, value| {
        Ok(match name {
            "features" => own.features(value.extract::<PathBuf>()?),
            "labels" => own.labels(value.extract::<PathBuf>()?),
            "feature_columns" => own.feature_columns(items(value)?),
            "label_column" => own.label_column(value),
            "node_types" => match &items(value)?[..] {
                [sources, targets] => own.node_types(sources, targets),
                _ => return Err(InputError::new_err("expected two names, such as (\"user\", \"item\")")),
            },
            "adjacency_list" => own.adjacency_list(value.extract()?),
            "undirected" => own.undirected(value.extract()?),
            "transpose" => own.transpose(value.extract()?),
            "ids" => {
                own.ids(one_of(value, &[("from_0", Ids::FromZero), ("from_1", Ids::FromOne), ("names", Ids::Names)])?)
            }
            "columns" => {
                own.columns(value.try_iter()?.map(|name| one_of(&name?, &columns)).collect::<PyResult<Vec<_>>>()?)
            }
            "relations" => own.relations(value.extract::<Vec<String>>()?),
            "header" => own.header(value.extract()?),
            "features_header" => own.features_header(value.extract()?),
            "id_column" => own.id_column(value.extract()?),
            "empty" => own.empty(value.extract()?),
            "decimal_comma" => own.decimal_comma(value.extract()?),
            "attributes" => own.attributes(value.extract()?),
            _ => return Err(unknown()),
        })
    })
}
