//! What a run reports of itself, and of the model that it made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::examples::{Batch, Examples};
use super::scoring::{Predictions, Scorer};
use super::{Loss, Scores};
use crate::dist::Teamwork;
use crate::error::Result;
use crate::graph::{Graph, MAIN_EDGES, Split, ends_of, split_type};
use crate::ir::{Adjacency, Rows};
use crate::session::{FeatureTraffic, Session};

/// One pass over the training examples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// The first is 1.
    pub number: usize,
    /// The mean over its examples, as each step saw it: with dropout, and before the update.
    pub loss: f64,
    /// The one that its steps had. It follows from the schedule, and so is never read from a checkpoint.
    #[serde(skip_deserializing)]
    pub learning_rate: f64,
    /// After its last step, if there are such examples.
    pub validation: Option<Scores>,
    /// The time of its steps, without validation and checkpoints.
    pub ms: f64,
    /// What the processor or the card used meanwhile, if it has a counter that can be read.
    pub joules: Option<f64>,
}

/// Some of the examples.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// A class, or a range of degrees such as `4-7`.
    pub name: String,
    /// How the model does on them.
    #[serde(flatten)]
    pub scores: Scores,
}

/// A run, and its model's scores on the whole graph, with no sampling.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Where it ran.
    pub device: String,
    /// The one that was given, or that suited the labels.
    pub loss: Loss,
    /// The k of [`Scores::hits`], if the examples are links.
    pub hits_at: Option<usize>,
    /// Those done, counting a checkpoint's.
    pub epochs: usize,
    /// The one whose weights the model has: the last, or with [patience](crate::Training::patience) the best.
    pub kept_epoch: usize,
    /// The median of [`Epoch::ms`].
    pub epoch_ms: f64,
    /// The sum of [`Epoch::joules`].
    pub joules: Option<f64>,
    /// The most that the steps held on the device at once, with the weights and the optimiser's state. Of several
    /// devices it is the fullest's.
    pub peak_bytes: u64,
    /// What the latest step moved off the device and back, to keep a memory limit.
    pub offloaded_bytes: u64,
    /// The operations that it computed a second time, for the same reason.
    pub recomputed: usize,
    /// What the training steps read through a [cache](crate::Batches::cache). Of several it is the first device's.
    pub features: Option<FeatureTraffic>,
    /// On [several devices](crate::Device::several), how they shared this trainer's steps.
    pub team: Option<Teamwork>,
    /// On the training examples.
    pub train: Option<Scores>,
    /// On the validation examples.
    pub validation: Option<Scores>,
    /// On the test examples.
    pub test: Option<Scores>,
    /// Why there are no validation and test scores, if it is because the starting weights may have been trained on any example.
    pub scores_withheld: Option<String>,
    /// Of the last of those three parts that there is, by the right class, or by column if an example has several labels.
    pub by_class: Vec<Group>,
    /// The same by the edges into a node. A pair has the lesser of its nodes', and a graph its nodes' mean.
    pub by_degree: Vec<Group>,
}

#[derive(Default)]
pub struct Assessment {
    pub scores: [Option<Scores>; 3],
    pub by_class: Vec<Group>,
    pub by_degree: Vec<Group>,
}

/// Scores come from a session, so they are those of the model as it is saved.
pub fn assess(session: &mut Session, examples: &Examples) -> Result<Assessment> {
    let (mut assessment, mut earlier) = (Assessment::default(), None::<(Graph, Vec<_>)>);
    for split in Split::ALL.into_iter().filter(|&split| examples.counts[split as usize] > 0) {
        let batch = examples.in_whole(&examples.graph, &examples.parts[split as usize], None)?;
        let kept = earlier.take().filter(|(graph, _)| graph.shares_inputs_with(&batch.graph));
        let (_, outputs) = earlier
            .insert(kept.map_or_else(|| session.run_all(&batch.graph).map(|all| (batch.graph.clone(), all)), Ok)?);
        let mut predictions = Predictions::new(&examples.criterion);
        predictions
            .extend(&examples.readout.of_outputs(outputs, &batch)?, &batch.truth, |output| examples.head.score(output));
        let mut degrees = degrees(&examples.rows, &batch)?;
        if let Some(peers) = session.device().peers().filter(|_| examples.graph.saved_part.is_some()) {
            (predictions, degrees) = (predictions.gathered(peers)?, peers.gather(&degrees)?.concat());
        }
        let (scorer, names) = (predictions.scorer()?, session.model().output_classes(&examples.rows, examples.width()));
        assessment.scores[split as usize] = scorer.overall();
        assessment.by_class = by_class(&scorer, examples.criterion.loss, names);
        assessment.by_degree = by_degree(&scorer, &degrees);
    }
    Ok(assessment)
}

fn grouped(scorer: &Scorer, key: impl Fn(usize) -> Option<usize>, name: impl Fn(usize) -> String) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    (0..scorer.predictions.rows())
        .filter_map(|row| Some((key(row)?, row)))
        .for_each(|(key, row)| groups.entry(key).or_default().push(row));
    groups
        .into_iter()
        .filter_map(|(key, rows)| {
            Some(Group { name: name(key), scores: scorer.of(&rows, 0..scorer.predictions.width())? })
        })
        .collect()
}

fn by_class(scorer: &Scorer, loss: Loss, names: Option<&[String]>) -> Vec<Group> {
    let predictions = scorer.predictions;
    if loss == Loss::CrossEntropy || predictions.width() == 1 {
        let name =
            |class: usize| names.and_then(|names| names.get(class).cloned()).unwrap_or_else(|| class.to_string());
        return grouped(scorer, |row| predictions.class(row), name);
    }
    let rows = Vec::from_iter(0..predictions.rows());
    (0..predictions.width())
        .filter_map(|at| Some(Group { name: format!("column {at}"), scores: scorer.of(&rows, at..at + 1)? }))
        .collect()
}

fn by_degree(scorer: &Scorer, degrees: &[usize]) -> Vec<Group> {
    let least = |row| degrees.get(row).map(|degree: &usize| degree.checked_ilog2().map_or(0, |power| 1 << power));
    grouped(scorer, least, |least| if least < 2 { least.to_string() } else { format!("{least}-{}", 2 * least - 1) })
}

/// For each chosen row, if such rows have one.
fn degrees(rows: &Rows, Batch { graph, chosen, .. }: &Batch) -> Result<Vec<usize>> {
    let into = |kind: &str| {
        let is_into = |name: &str| split_type(name).0 == MAIN_EDGES && ends_of(name).is_some_and(|ends| ends.1 == kind);
        let lists: Vec<_> = graph.edge_lists().filter(|(name, _)| is_into(name)).map(|(_, list)| &list.csr).collect();
        move |node: u32| lists.iter().map(|csr| csr.span(node as usize).len()).sum::<usize>()
    };
    Ok(match (rows, rows.node_type()) {
        (_, Some(kind)) => chosen.iter().copied().map(into(kind)).collect(),
        (Rows::Edges(Adjacency::Given(list)), _) => {
            let (pairs, (source, target)) = (graph.edge_list(list)?.pairs(), ends_of(list).unwrap_or_default());
            let (source, target) = (into(source), into(target));
            chosen.iter().map(|&row| pairs[row as usize]).map(|(a, b)| source(a).min(target(b))).collect()
        }
        (Rows::Graphs, _) => {
            let mut sums = vec![(0, 0); graph.num_graphs()];
            for (kind, _) in graph.node_sets() {
                let degree = into(kind);
                for (&owner, node) in graph.batch(kind)?.iter().zip(0..) {
                    let (edges, nodes) = sums[owner as usize];
                    sums[owner as usize] = (edges + degree(node), nodes + 1);
                }
            }
            chosen.iter().map(|&row| sums[row as usize]).map(|(edges, nodes)| edges / usize::max(nodes, 1)).collect()
        }
        _ => Vec::new(),
    })
}
