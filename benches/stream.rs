//! A different MUTAG molecule on each of 10,000 calls. A call builds its graph from plain arrays, runs `mutag-gin`, and
//! reads the output. It prints JSON, which `benches/stream.py` sets beside PyG.
//!
//!     cargo bench --bench stream -- DATA DEVICE

use std::path::Path;
use std::time::Instant;

use serde_json::json;
use wgnn::ndarray::{Array2, s};
use wgnn::unstable::{batch_of_nodes, gpu_of, median};
use wgnn::{Device, Graph, Model, Result, Session};

const CALLS: usize = 10_000;

struct Molecule {
    bonds: Vec<(u32, u32)>,
    atoms: Array2<f32>,
}

fn molecules(all: &Graph) -> Result<Vec<Molecule>> {
    let (x, edges, mut first) = (all.field("x").unwrap_or_default(), all.edges(), 0);
    let molecule = |atoms: &[u32]| {
        let own = first..first + atoms.len() as u32;
        first = own.end;
        let bonds = edges.iter().filter(|bond| own.contains(&bond.0)).map(|(a, b)| (a - own.start, b - own.start));
        Molecule { bonds: bonds.collect(), atoms: x.slice(s![own.start as usize..own.end as usize, ..]).to_owned() }
    };
    Ok(batch_of_nodes(all)?.chunk_by(|a, b| a == b).map(molecule).collect())
}

/// Only Linux says.
fn resident_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [data, device] = &arguments[..] else {
        eprintln!("left out; usage: cargo bench --bench stream -- DATA DEVICE");
        return Ok(());
    };
    let (case, device) = (Path::new(data).join("cases/trained/mutag-gin"), Device::named(device)?);
    let molecules = molecules(&Graph::load(Path::new(data).join("graphs/mutag.npz"))?)?;
    let mut session =
        Session::new(&device, &Model::load_with_weights(case.join("model.json"), case.join("weights.safetensors"))?)?;
    let mut call = |molecule: &Molecule| {
        session.run(
            &Graph::from_edges(molecule.atoms.nrows(), molecule.bonds.iter().copied())?
                .with_features(&molecule.atoms)?,
        )
    };
    let outputs = molecules.iter().map(|molecule| call(molecule).map(Vec::from_iter)).collect::<Result<Vec<_>>>()?;

    let activity = || gpu_of(&device, "counting").map(|gpu| *gpu.activity()).unwrap_or_default();
    let (before, mut rounds_us, mut resident) = (activity(), Vec::new(), Vec::new());
    let mut stream = molecules.iter().cycle();
    for _ in 0..10 {
        let start = Instant::now();
        stream.by_ref().take(CALLS / 10).try_for_each(|molecule| call(molecule).map(drop))?;
        rounds_us.push(start.elapsed().as_secs_f64() * 1e6 / (CALLS / 10) as f64);
        resident.push(resident_kib());
    }
    let after = activity();
    let figures = json!({
        "device": device.name(),
        "call_us": median(&rounds_us),
        "resident_kib_by_thousand": resident,
        "submissions": after.submissions - before.submissions,
        "allocations": after.allocations - before.allocations,
        "compilations": after.compilations - before.compilations,
        "outputs": outputs,
    });
    println!("{figures}");
    Ok(())
}
