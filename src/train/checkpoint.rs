//! A run in a file: safetensors, with its course as JSON in the metadata.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::examples::{Examples, Task};
use super::routine::Choices;
use super::workspace::Workspace;
use super::{Epoch, Training};
use crate::error::{Place, Result, ensure, error};
use crate::io::{read, safetensors, write_atomically};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::nn::{Model, Tensor, Weights};
use crate::tune::read_versioned;

const FORMAT: u64 = 1;
const KEY: &str = "wgnn.checkpoint";
const BEST: &str = "best.";

/// What a checkpoint must share with a run to be of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    model: u32,
    data: u32,
    recipe: BTreeMap<String, Json>,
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

#[derive(Default)]
struct Checksum(flate2::Crc);

impl Checksum {
    fn words(&mut self, words: &[impl bytemuck::Pod]) {
        self.0.update(&(words.len() as u64).to_le_bytes());
        self.0.update(bytemuck::cast_slice(words));
    }

    fn matrix(&mut self, matrix: &Matrix) {
        (0..matrix.rows()).for_each(|row| self.words(matrix.row(row)));
    }

    fn of(tensors: &BTreeMap<String, Tensor>) -> Self {
        let mut sum = Self::default();
        for (name, tensor) in tensors {
            sum.words(name.as_bytes());
            sum.words(&tensor.values);
        }
        sum
    }
}

impl Identity {
    pub fn of(model: &Model, examples: &Examples, training: &Training) -> Result<Self> {
        let (mut own, mut data, graph) = (Checksum::of(&model.weights.0), Checksum::default(), &examples.graph);
        own.words(model.description()?.as_bytes());
        for (name, list) in graph.edge_lists() {
            data.words(name.as_bytes());
            data.words(list.csr.offsets());
            data.words(list.csr.indices());
            data.words(list.order.as_deref().unwrap_or_default());
        }
        for (name, field) in graph.fields() {
            data.words(name.as_bytes());
            data.matrix(&field.values);
        }
        graph.batches().values().for_each(|batch| data.words(batch));
        for part in &examples.parts {
            data.words(part);
            match &examples.task {
                Task::Rows(_) => data.matrix(&examples.in_whole(graph, part, None)?.truth),
                Task::Links(links) => {
                    data.words(&Vec::from_iter(part.iter().map(|&id| <[u32; 2]>::from(links.pairs[id as usize]))))
                }
            }
        }
        let recipe =
            serde_json::from_value(training.recipe(examples.loss)).map_err(|cause| error!(Internal, "{cause}"))?;
        Ok(Self { model: own.0.sum(), data: data.0.sum(), recipe })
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
        space: &Workspace,
        identity: &Identity,
        (progress, best): (&Progress, &BTreeMap<String, Tensor>),
        choices: [Choices; 2],
    ) -> Result<Self> {
        let states = space.forms.keys().map(|slot| Ok((name_of(slot), space.tensor(slot)?)));
        let best = best.iter().map(|(name, tensor)| Ok((format!("{BEST}{name}"), tensor.clone())));
        let tensors = states.chain(best).collect::<Result<_>>()?;
        let (identity, progress, checksum) = (identity.clone(), progress.clone(), Checksum::of(&tensors).0.sum());
        Ok(Self {
            header: Header { format: FORMAT, identity, checksum, device: space.device.name(), choices, progress },
            tensors,
        })
    }

    pub fn save(self, path: &Path) -> Result<()> {
        let header = serde_json::to_string(&self.header).map_err(|cause| error!(Internal, "{cause}"))?;
        let bytes = safetensors::encode(&Weights(self.tensors), None, [(KEY.to_owned(), header)].into())?;
        write_atomically(path, |out| out.write_all(&bytes))
    }

    /// None if there is no such file.
    pub fn load(path: &Path, run: &Identity) -> Result<Option<Self>> {
        let parse = |bytes: &[u8]| {
            let (Weights(tensors), attachments) = safetensors::parse(bytes)?;
            let text =
                attachments.metadata.get(KEY).ok_or_else(|| error!(Input, "it is no checkpoint: it has no `{KEY}`"))?;
            let header: Header = read_versioned(text.as_bytes(), FORMAT)?;
            ensure!(header.checksum == Checksum::of(&tensors).0.sum(), "it is damaged: its checksum does not match");
            header.identity.expect(run).map(|()| Self { header, tensors })
        };
        path.exists().then(|| parse(&read(path)?).in_file(path)).transpose()
    }

    /// Gives the states their values. What is left is the progress, and the best weights.
    pub fn restore(mut self, space: &mut Workspace) -> Result<(Progress, BTreeMap<String, Tensor>)> {
        for (slot, form) in &space.forms {
            let tensor = self.tensors.remove(&name_of(slot)).filter(|tensor| tensor.shape == form.shape);
            let tensor =
                tensor.ok_or_else(|| error!(Input, "expected `{}` with the shape {:?}", name_of(slot), form.shape))?;
            space.states.set(slot, form.matrix(&tensor.values)?)?;
        }
        let best =
            self.tensors.into_iter().filter_map(|(name, tensor)| Some((name.strip_prefix(BEST)?.to_owned(), tensor)));
        Ok((self.header.progress, best.collect()))
    }
}
