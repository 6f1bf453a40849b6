//! Whole models as subjects: resident, as a call, and in training.

use ndarray::{Array2, s};

use super::models::built_in;
use super::run::{Measurement, Mode};
use super::subject::{Runner, Subject};
use super::suite::{Category, Member};
use crate::checksum::Checksum;
use crate::device::Device;
use crate::error::{Place, Result, error};
use crate::gpu::block;
use crate::graph::{Graph, split_type};
use crate::measure::selection::checksum;
use crate::nn::Model;
use crate::plan::Precision;
use crate::reference::{HALF_TOLERANCE, TOLERANCE, difference, require_within};
use crate::runtime::Executable;
use crate::session::{Options, Session};
use crate::train::{Trainer, Training};

/// The reference would take seconds on a suite's graphs, so the CPU is checked against it on this one.
const SMALL: &str = "rmat:nodes=512,edges=6000,seed=1";
const CHECKED_EPOCHS: usize = 2;
/// Adam's first step follows the gradients' signs, so rounding moves the next loss more than it does an output.
const LOSS_TOLERANCE: f64 = 1e-3;
/// The different graphs in a stream of molecules.
const STREAM: usize = 64;

/// A model with its graph, and the names that a run gives them.
pub struct Whole {
    pub name: String,
    pub model: Model,
    pub graph_name: String,
    pub graph: Graph,
}

fn options(half: bool) -> Options {
    Options::new().precision(if half { Precision::F16 } else { Precision::F32 })
}

fn trainer(device: &Device, model: &Model, graph: &Graph) -> Result<Trainer> {
    Trainer::new(device, model, graph, Training::new().epochs(usize::MAX))
}

fn epoch(trainer: &mut Trainer) -> Result<f64> {
    trainer.epoch()?.map(|epoch| epoch.loss).ok_or_else(|| error!(Internal, "the epochs ran out"))
}

impl Whole {
    pub(super) fn of_member(member: &Member, graph: Graph) -> Result<Self> {
        let (model, graph) = built_in(member.name, member.width as usize, graph)?;
        Ok(Self { name: member.name.to_owned(), model, graph_name: member.graph.to_owned(), graph })
    }

    /// Fails unless `device` gives the answer of `oracle`.
    fn check(&self, device: &Device, oracle: &Device, mode: Mode, half: bool) -> Result<()> {
        let (Self { model, graph, .. }, with) = (self, format!("that of `{}`", oracle.name()));
        if mode == Mode::Epoch {
            let [own, other] = [device, oracle].map(|device| {
                let mut trainer = trainer(device, model, graph)?;
                (0..CHECKED_EPOCHS).try_fold(0.0, |_, _| epoch(&mut trainer))
            });
            return require_within((own? / other? - 1.0).abs(), LOSS_TOLERANCE, &with).map(drop);
        }
        let own = Session::with_options(device, model, options(half))?.run(graph)?;
        let other = Session::new(oracle, model)?.run(graph)?.mapv(f64::from);
        require_within(difference(own.view(), other.view()), if half { HALF_TOLERANCE } else { TOLERANCE }, &with)
            .map(drop)
    }

    /// The CPU is checked against the reference on a small graph, and an adapter against the CPU on the real one.
    pub(super) fn check_member(&self, device: &Device, member: &Member, half: bool) -> Result<()> {
        let (small, mode) = (Self::of_member(member, Graph::generate(SMALL)?)?, member.category.mode());
        small.check(&Device::cpu(), &Device::reference(), mode, false).at(SMALL)?;
        if device.is_adapter() { self.check(device, &Device::cpu(), mode, half) } else { Ok(()) }
    }

    /// Returns a call that alternates between two sets of features, on the same edges.
    fn new_features(&self, mut session: Session) -> Runner {
        let (graph, mut turn) = (self.graph.clone(), 0);
        let names = graph.widths().map(|(name, _)| name).filter(|name| ["x", "pos"].contains(&split_type(name).0));
        let both = |name: &str| {
            let values = graph.field(name)?;
            Some((name.to_owned(), [values.slice(s![..;-1, ..]).as_standard_layout().into_owned(), values]))
        };
        let fields: Vec<(String, [Array2<f32>; 2])> = names.filter_map(both).collect();
        Runner::Call(Box::new(move || {
            turn ^= 1;
            let next =
                fields.iter().try_fold(graph.clone(), |graph, (name, both)| graph.with_field(name, &both[turn]))?;
            session.run_all(&next).map(drop)
        }))
    }

    /// Returns a call that builds another molecule each time.
    fn new_graphs(&self, mut session: Session, width: usize) -> Result<Runner> {
        let molecule = |seed: usize| {
            let size = self.graph.num_nodes() - seed % 12;
            let graph = Graph::generate(&format!("batch:graphs=1,size={size},seed={seed},features={width}"))?;
            Ok((graph.edges(), graph.field("x").unwrap_or_default()))
        };
        let (molecules, mut turn) = ((0..STREAM).map(molecule).collect::<Result<Vec<_>>>()?, 0);
        Ok(Runner::Call(Box::new(move || {
            turn = (turn + 1) % STREAM;
            let (edges, x) = &molecules[turn];
            session.run(&Graph::from_edges(x.nrows(), edges.iter().copied())?.with_features(x)?).map(drop)
        })))
    }

    pub(super) fn subject(&self, device: &Device, mode: Mode, half: bool, member: Option<&Member>) -> Result<Subject> {
        let (Self { model, graph, .. }, half) = (self, half && mode != Mode::Epoch);
        let width = graph.widths().filter(|(name, _)| split_type(name).0 == "x").map(|(_, width)| width).max();
        let mut row = Measurement {
            op: self.name.clone(),
            mode,
            graph: self.graph_name.clone(),
            width: width.unwrap_or(0) as u32,
            k: Some(0),
            graph_checksum: Some(
                graph.edge_lists().fold(0, |sum: u32, (_, list)| sum.rotate_left(1) ^ checksum(&list.csr)),
            ),
            model_checksum: member.is_none().then(|| Checksum::of_model(model)).transpose()?,
            half,
            rows: graph.num_nodes() as u64,
            edges: graph.edge_lists().map(|(_, list)| list.csr.edges() as u64).sum(),
            ..Measurement::default()
        };
        let mut describe = |executable: Option<&mut Executable>| {
            let executable = executable.ok_or_else(|| error!(Internal, "a model has no executable"))?;
            row.setup = executable.setup();
            Result::Ok((executable.tasks(), executable.peak_bytes()))
        };
        let ((tasks, bytes), runner) = if mode == Mode::Epoch {
            let mut trainer = trainer(device, model, graph)?;
            epoch(&mut trainer)?;
            (describe(trainer.step_executable())?, Runner::Call(Box::new(move || epoch(&mut trainer).map(drop))))
        } else {
            let mut session = Session::with_options(device, model, options(half))?;
            session.run_all(graph)?;
            let (described, prepare_ms) = {
                let prepared = session.prepare(graph)?;
                (describe(prepared.execution.single_mut())?, prepared.setup.prepare_ms)
            };
            row.setup.prepare_ms = prepare_ms;
            let runner = match member {
                Some(Member { category: Category::Latency, name: "molecules", width, .. }) => {
                    self.new_graphs(session, *width as usize)?
                }
                _ if mode == Mode::Call => self.new_features(session),
                _ => {
                    let graph = graph.clone();
                    Runner::Call(Box::new(move || block(session.prepare(&graph)?.forward(false))))
                }
            };
            (described, runner)
        };
        Ok(Subject::new(row, tasks, bytes, runner))
    }
}
