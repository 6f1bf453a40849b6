//! `wgnn demo`: a trained GCN finds the communities of a graph that it has not seen.

use wgnn::unstable::infer;
use wgnn::{Graph, Model, Result, Session};

use crate::args::Shared;
use crate::infer::Summary;
use crate::output::print;

/// Trained by `tests/fixtures/make_fixtures.py`, on this generator with another seed.
const MODEL: &[u8] = include_bytes!("demo.safetensors");
const GRAPH: &str = "planted:nodes=10000,edges=100000,classes=4,features=16,seed=1";
const RUNS: usize = 11;

pub fn run(shared: &Shared) -> Result<()> {
    let graph = Graph::generate(GRAPH)?;
    let mut session = Session::with_options(
        &shared.open_device()?,
        &Model::from_bytes(MODEL)?,
        shared.limited(wgnn::Options::new()),
    )?;
    let summary = Summary::of(infer(&mut session, &graph, RUNS)?, &session, &graph, None, RUNS, true)?;
    print(shared.json, &summary, || format!("A two-layer GCN labels the communities of {GRAPH}\n\n{}", summary.text()))
}
