//! A run in a file: safetensors, with its progress as JSON in the metadata.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::examples::{Examples, Task};
use super::split::RandomSplit;
use super::state::TrainState;
use super::step::Choices;
use super::{Epoch, Training};
use crate::checksum::Checksum;
use crate::communicator::Peers;
use crate::error::{Place, Result, ensure, error};
use crate::graph::Graph;
use crate::io::{read, safetensors, write_atomically};
use crate::ir::Slot;
use crate::json::read_versioned;
use crate::nn::{Model, Tensor, Weights};

const FORMAT: u64 = 1;
const KEY: &str = "wgnn.checkpoint";
const BEST: &str = "best.";

/// What a checkpoint must share with a run to be of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    model: u32,
    data: u32,
    recipe: BTreeMap<String, Json>,
    /// The first checkpoints have none. If their graph had no masks, they shuffled positions by the run's seed.
    #[serde(default)]
    split: Option<SplitIdentity>,
    /// [`Examples::suits_undescribed_split`], of the run.
    #[serde(skip)]
    suits_undescribed_split: bool,
}

/// What decides the examples of each part, beside the graph's checksum and the recipe.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SplitIdentity {
    counts: [usize; 3],
    random: Option<RandomSplit>,
    column: Option<usize>,
    /// A hash of the labelled pairs, if the graph has some.
    pairs: Option<u64>,
}

/// How far a run has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub steps: u64,
    pub history: Vec<Epoch>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    format: u64,
    identity: Identity,
    /// Of the tensors.
    checksum: u32,
    pub device: String,
    /// Of training, and of validation.
    pub choices: [Choices; 2],
    #[serde(flatten)]
    pub progress: Progress,
}

pub struct Checkpoint {
    pub header: Header,
    tensors: BTreeMap<String, Tensor>,
}

impl Identity {
    /// The examples follow from the graph and the recipe, so it is the same however the graph is shared out.
    pub fn of(model: &Model, graph: &Graph, examples: &Examples, training: &Training) -> Result<Self> {
        let recipe = serde_json::from_value(training.recipe(examples.criterion.loss))
            .map_err(|cause| error!(Internal, "{cause}"))?;
        let split = SplitIdentity {
            counts: examples.counts,
            random: examples.source.random(),
            column: training.split_column,
            pairs: if let Task::Links(links) = &examples.task { links.given_digest } else { None },
        };
        Ok(Self {
            model: Checksum::of_model(model)?,
            data: Checksum::of_graph(graph),
            recipe,
            split: Some(split),
            suits_undescribed_split: examples.suits_undescribed_split,
        })
    }

    fn random_split(&self) -> Option<RandomSplit> {
        match &self.split {
            Some(split) => split.random,
            None => Some(RandomSplit { seed: self.recipe.get("seed")?.as_u64()?, by_position: true }),
        }
    }

    fn expect(&self, run: &Self) -> Result<()> {
        const WAY_OUT: &str = "give another checkpoint, or remove this one to start afresh";
        // A setting that a later release adds is absent from older files, and must be null by default.
        for (name, wanted) in &run.recipe {
            let found = self.recipe.get(name).unwrap_or(&Json::Null);
            ensure!(found == wanted, "its `{name}` is {found}, and this run's is {wanted}; {WAY_OUT}");
        }
        ensure!(self.model == run.model, "it is of another model, or of other starting weights; {WAY_OUT}");
        ensure!(self.data == run.data, "it is of another graph, or of other labels; {WAY_OUT}");
        let is_same_split = match (&self.split, &run.split) {
            (None, Some(SplitIdentity { random, .. })) => {
                run.suits_undescribed_split && random.is_none_or(|split| Some(split) == self.random_split())
            }
            (stored, wanted) => stored == wanted,
        };
        ensure!(is_same_split, "it was trained on another split, or on another reading of the labels; {WAY_OUT}");
        Ok(())
    }
}

fn name_of(slot: &Slot) -> String {
    match slot {
        Slot::Moment(which, name) => format!("moment{which}.{name}"),
        Slot::Parameter(name) | Slot::Statistic(name) => format!("weights.{name}"),
        Slot::Noise(_) | Slot::Rate(..) => String::new(),
    }
}

impl Checkpoint {
    /// It fails if any state is not finite, so such a one never replaces a good file.
    pub fn of(
        state: &TrainState,
        identity: &Identity,
        progress: &Progress,
        best: &BTreeMap<String, Tensor>,
        choices: [Choices; 2],
    ) -> Result<Self> {
        let states = state.forms.keys().map(|slot| Ok((name_of(slot), state.tensor(slot)?)));
        let best = best.iter().map(|(name, tensor)| Ok((format!("{BEST}{name}"), tensor.clone())));
        let tensors = states.chain(best).collect::<Result<_>>()?;
        let (identity, progress, checksum) = (identity.clone(), progress.clone(), Checksum::of_tensors(&tensors).sum());
        Ok(Self {
            header: Header { format: FORMAT, identity, checksum, device: state.device.name(), choices, progress },
            tensors,
        })
    }

    pub fn save(self, path: &Path) -> Result<()> {
        let header = serde_json::to_string(&self.header).map_err(|cause| error!(Internal, "{cause}"))?;
        let bytes = safetensors::encode(&Weights(self.tensors), None, [(KEY.to_owned(), header)].into())?;
        write_atomically(path, |out| out.write_all(&bytes))
    }

    /// None if there is no such file. The first rank reads it for all, which may be on other machines.
    pub fn load(path: &Path, peers: Peers) -> Result<Option<Self>> {
        let parse = |bytes: &[u8]| {
            let (Weights(tensors), attachments) = safetensors::parse(bytes)?;
            let text =
                attachments.metadata.get(KEY).ok_or_else(|| error!(Input, "it is no checkpoint: it has no `{KEY}`"))?;
            let header: Header = read_versioned(text.as_bytes(), FORMAT)?;
            ensure!(
                header.checksum == Checksum::of_tensors(&tensors).sum(),
                "it is damaged: its checksum does not match"
            );
            Ok(Self { header, tensors })
        };
        let is_here = peers.is_none_or(|peers| peers.rank() == 0) && path.exists();
        let mut bytes = is_here.then(|| read(path)).transpose()?;
        if let Some(peers) = peers {
            let exists = peers.gather(&is_here)?[0];
            bytes = exists.then(|| peers.broadcast_bytes(&bytes.unwrap_or_default())).transpose()?;
        }
        bytes.map(|bytes| parse(&bytes).in_file(path)).transpose()
    }

    /// The split that the run must keep if its graph brings none.
    pub fn random_split(&self) -> Option<RandomSplit> {
        self.header.identity.random_split()
    }

    /// Refuses the checkpoint unless it is of this run.
    pub fn expect(&self, run: &Identity) -> Result<()> {
        self.header.identity.expect(run)
    }

    /// Gives the states their values. Returns the progress and the best weights.
    pub fn restore(mut self, state: &mut TrainState) -> Result<(Progress, BTreeMap<String, Tensor>)> {
        for (slot, form) in &state.forms {
            let tensor = self.tensors.remove(&name_of(slot)).filter(|tensor| tensor.shape == form.shape);
            let tensor =
                tensor.ok_or_else(|| error!(Input, "expected `{}` with the shape {:?}", name_of(slot), form.shape))?;
            state.states.set(slot, form.matrix(&tensor.values)?)?;
        }
        let best =
            self.tensors.into_iter().filter_map(|(name, tensor)| Some((name.strip_prefix(BEST)?.to_owned(), tensor)));
        Ok((self.header.progress, best.collect()))
    }
}
