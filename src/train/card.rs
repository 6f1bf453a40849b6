//! The model card, in Markdown.

use std::path::Path;

use super::examples::{Examples, Task};
use super::settings::Rule;
use super::{Epoch, Group, Loss, Report, Scores, Training};
use crate::dist::{HaloPrecision, Sharing, Teamwork};
use crate::nn::Model;
use crate::timing::rounded;

/// Users' text, such that it stays text.
fn plain(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '#' | '!' | '~' | '$' => format!("\\{letter}"),
        _ if letter.is_control() => "\u{fffd}".to_owned(),
        _ => letter.to_string(),
    };
    text.chars().map(escaped).collect()
}

fn link_to(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    name.iter().map(|&byte| if is_safe(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}

type Cell = fn(&Scores) -> Option<String>;

fn table<'a>(title: &str, first: &str, rows: impl IntoIterator<Item = (&'a str, &'a Scores)>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let measures: [(&str, Cell); 8] = [
        ("Examples", |scores| Some(scores.examples.to_string())),
        ("Loss", |scores| Some(rounded(scores.loss).to_string())),
        ("Accuracy", |scores| scores.accuracy.map(|share| format!("{:.1}%", 100.0 * share))),
        ("ROC AUC", |scores| scores.roc_auc.map(|area| format!("{area:.3}"))),
        ("RMSE", |scores| scores.rmse.map(|root| rounded(root).to_string())),
        ("MAE", |scores| scores.mae.map(|error| rounded(error).to_string())),
        ("Hits@k", |scores| scores.hits.map(|share| format!("{:.1}%", 100.0 * share))),
        ("MRR", |scores| scores.mrr.map(|mean| format!("{mean:.3}"))),
    ];
    let shown: Vec<_> = measures.iter().filter(|(_, cell)| rows.iter().any(|row| cell(row.1).is_some())).collect();
    if shown.is_empty() {
        return String::new();
    }
    let line = |name: &str, cells: Vec<String>| format!("| {name} | {} |\n", cells.join(" | "));
    let head = line(first, shown.iter().map(|own| own.0.to_owned()).collect())
        + &line("---", vec!["---:".into(); shown.len()]);
    let body = rows
        .iter()
        .map(|(name, scores)| line(&plain(name), shown.iter().map(|own| own.1(scores).unwrap_or_default()).collect()));
    format!("\n## {title}\n\n{head}{}", body.collect::<String>())
}

fn data(training: &Training, examples: &Examples) -> Vec<(&'static str, String)> {
    let (graph, [train, validation, test]) = (&examples.graph, examples.counts);
    let [nodes, edges] = graph
        .saved_part
        .as_ref()
        .map_or([graph.num_nodes(), graph.num_edges()], |local| [local.whole.nodes, local.whole.edges]);
    let name = training.data_name.as_ref().map_or_else(String::new, |name| format!("{}: ", plain(name)));
    let graphs = if graph.num_graphs() > 1 { format!(", in {} graphs", graph.num_graphs()) } else { String::new() };
    let task = match (&examples.task, &training.links) {
        (Task::Links(links), Some(edges)) if links.given_digest.is_some() => {
            format!("score the graph's own pairs for {}; held-out pairs are not in the graph above", plain(edges))
        }
        (Task::Links(_), Some(edges)) => {
            format!(
                "tell the edges of {} from as many other pairs; held-out edges are not in the graph above",
                plain(edges)
            )
        }
        _ => {
            format!("predict {}, which has {}", plain(examples.label_field()), plain(&examples.rows.each().to_string()))
        }
    };
    let source = match (examples.withheld, examples.source.random(), training.split_column) {
        (Some(cause), ..) => format!("since {cause}"),
        (None, Some(split), _) => format!("drawn from the split seed {}", split.seed),
        (None, None, Some(column)) => format!("by column {column} of the graph's masks"),
        (None, None, None) => "as the graph gives it".to_owned(),
    };
    vec![
        ("Data", format!("{name}{nodes} nodes and {edges} edges{graphs}")),
        ("Task", task),
        ("Split", format!("{train} to train on, {validation} to validate and {test} to test, {source}")),
    ]
}

/// What inference joins another graph by.
fn names(model: &Model, examples: &Examples) -> Vec<(&'static str, String)> {
    const MOST_SHOWN: usize = 100;
    let shown = |names: &[String]| {
        let first = Vec::from_iter(names.iter().take(MOST_SHOWN).map(|name| plain(name))).join(", ");
        if names.len() > MOST_SHOWN { format!("{first} and {} more", names.len() - MOST_SHOWN) } else { first }
    };
    let columns =
        model.named_columns().iter().map(|(field, names)| ("Columns", format!("{}: {}", plain(field), shown(names))));
    let classes = model.output_classes(&examples.rows, examples.width()).map(|names| ("Classes", shown(names)));
    columns.chain(classes).chain(model.relation_names().map(|names| ("Relations", shown(names)))).collect()
}

/// Returns `first`, followed by each of `others` that there is.
fn with_details<const N: usize>(first: &str, others: [Option<String>; N]) -> String {
    others.into_iter().flatten().fold(first.to_owned(), |text, detail| format!("{text}, {detail}"))
}

fn settings(training: &Training, loss: Loss) -> Vec<(&'static str, String)> {
    let loss = with_details(
        loss.name(),
        [
            training.huber_delta.map(|delta| format!("delta {delta}")),
            training.class_weights.as_ref().map(|weights| plain(&format!("class weights {weights:?}"))),
            training.positive_weights.as_ref().map(|weights| plain(&format!("positive weights {weights:?}"))),
        ],
    );
    let optimizer = match training.optimizer.0 {
        Rule::Sgd { momentum, dampening, nesterov } => {
            format!("SGD{}, momentum {momentum}, dampening {dampening}", if nesterov { " after Nesterov" } else { "" })
        }
        Rule::Adam { betas: [first, second], epsilon, decoupled } => {
            format!("Adam{}, betas {first} and {second}, epsilon {epsilon:e}", if decoupled { "W" } else { "" })
        }
    };
    let Training { learning_rate, weight_decay, seed, batches, .. } = training;
    let size = batches.size.map(|size| format!("of {size}"));
    let hop = |&edges: &usize| if edges == usize::MAX { "all".to_owned() } else { edges.to_string() };
    let sampled = batches
        .fan_out
        .as_ref()
        .map(|hops| format!("with a fan-out of {}", Vec::from_iter(hops.iter().map(hop)).join(", ")));
    let batches = Vec::from_iter(size.into_iter().chain(sampled)).join(", ");
    let optimizer = with_details(
        &format!("{optimizer}, learning rate {learning_rate}, weight decay {weight_decay}"),
        [training.clip_norm.map(|norm| format!("gradients clipped to a norm of {norm}"))],
    );
    let schedule = with_details(
        &training.schedule.description().unwrap_or_else(|| "a constant rate".to_owned()),
        [(training.warmup > 0).then(|| format!("after {} epochs of warm-up", training.warmup))],
    );
    vec![
        ("Loss", loss),
        ("Optimiser", optimizer),
        ("Schedule", schedule),
        ("Batches", if batches.is_empty() { "the whole graph".to_owned() } else { batches }),
        ("Seed", seed.to_string()),
    ]
}

/// With the settings that cost accuracy.
fn sharing(team: &Teamwork, sharing: &Sharing) -> String {
    let Sharing { halo, staleness, gradient_share, local_steps, .. } = sharing;
    let settings = [
        (*halo != HaloPrecision::F32, format!(", halos in {halo:?}").to_lowercase()),
        (*staleness > 0, format!(", a staleness of {staleness}")),
        (*gradient_share < 1.0, format!(", {gradient_share} of each gradient")),
        (*local_steps > 1, format!(", {local_steps} local steps")),
    ];
    let settings: String = settings.into_iter().filter_map(|(is_set, text)| is_set.then_some(text)).collect();
    format!("{}{settings}; {} bytes sent", team.strategy, team.sent_bytes)
}

pub fn write(
    model: &Model,
    training: &Training,
    examples: &Examples,
    report: &Report,
    history: &[Epoch],
    plot: &Path,
) -> String {
    let kinds = model.layers.iter().filter_map(|layer| layer.0.get("type")?.as_str()).map(plain);
    let numbers: usize = model.weights.0.values().map(|tensor| tensor.values.len()).sum();
    let mut facts = vec![("Model", format!("{}; {numbers} weights", Vec::from_iter(kinds).join(", ")))];
    facts.extend(
        data(training, examples).into_iter().chain(names(model, examples)).chain(settings(training, report.loss)),
    );
    facts.extend(report.team.as_ref().map(|team| ("Strategy", sharing(team, &training.options.sharing))));
    facts.extend(report.hits_at.map(|k| ("Hits@k", format!("k is {k}"))));
    let monitored = Vec::from_iter(training.monitored.iter().map(|score| plain(score.name()))).join(" and ");
    let patience = training.patience.map(|most| {
        format!(
            ", with a patience of {most} on the validation's {monitored}; the weights are from epoch {}",
            report.kept_epoch
        )
    });
    let seconds = history.iter().fold(0.0, |sum, epoch| sum + epoch.ms) / 1e3;
    facts.extend([
        ("Epochs", format!("{}{}", report.epochs, patience.unwrap_or_default())),
        ("Device", format!("{}, with wgnn {}", plain(&report.device), env!("CARGO_PKG_VERSION"))),
        (
            "Time",
            format!("{} s of training steps; an epoch's median is {} ms", rounded(seconds), rounded(report.epoch_ms)),
        ),
        (
            "Energy",
            report.joules.map_or("unknown".to_owned(), |joules| format!("{} J, idle power included", rounded(joules))),
        ),
    ]);
    let parts = [("training", &report.train), ("validation", &report.validation), ("test", &report.test)];
    let parts: Vec<_> = parts.into_iter().filter_map(|(name, scores)| Some((name, scores.as_ref()?))).collect();
    let last = parts.last().map_or("", |part| part.0);
    let groups = |by: &str, groups: &[Group]| {
        table(
            &format!("The {last} examples by {}", by.to_lowercase()),
            by,
            groups.iter().map(|group| (group.name.as_str(), &group.scores)),
        )
    };
    let facts: String = facts.iter().map(|(name, text)| format!("- **{name}:** {text}\n")).collect();
    let curves =
        if cfg!(feature = "plots") { format!("\n![Training curves]({})\n", link_to(plot)) } else { String::new() };
    format!(
        "# Model card\n\n{facts}{curves}{}{}{}",
        table("Scores", "Part", parts),
        groups("Class", &report.by_class),
        groups("Degree", &report.by_degree)
    )
}
