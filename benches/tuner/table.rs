//! The time of every configuration on a set of workloads, recorded once for an adapter.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use wgnn::unstable::{
    Calibration, Capabilities, Choice, Contestant, Database, DriftProbe, Gpu, Identity, Job, Random, Selection, Task,
    gpu_of, median, quantile, read, read_versioned, rounded, write_json,
};
use wgnn::{Device, Graph};

const FORMAT: u64 = 1;
/// About 100,000 edges each.
const GRAPHS: [&str; 6] = [
    "uniform:nodes=12000,edges=100000,seed=7",
    "planted:nodes=1500,edges=100000,seed=7",
    "rmat:nodes=8192,edges=100000,seed=7",
    "grid:nodes=25600",
    "star:nodes=50001",
    "batch:graphs=2000,size=25,seed=7",
];
const PASSES: usize = 13;
/// Configurations far behind get this many passes at most, since their exact time decides nothing.
const FIRST_PASSES: usize = 3;
/// A first run this long is the only one. Barriers take SwiftShader seconds.
const HOPELESS_MS: f64 = 400.0;

#[derive(Serialize, Deserialize)]
pub struct Table {
    format: u64,
    pub adapter: Identity,
    pub driver: String,
    pub capabilities: Capabilities,
    pub calibration: Calibration,
    pub workloads: Vec<(String, Task)>,
    /// For each configuration, its milliseconds on each workload whose space holds it.
    pub ms: BTreeMap<String, Vec<Option<f64>>>,
}

fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("benches/tuner/tables")
}

pub fn load_all() -> Result<Vec<Table>, Box<dyn Error>> {
    let paths = Database::files_in(&folder());
    if paths.is_empty() {
        return Err("no table has been recorded".into());
    }
    paths.iter().map(|path| Ok(read_versioned(&read(path)?, FORMAT)?)).collect()
}

fn jobs() -> wgnn::Result<Vec<Job>> {
    let select = |op: &str, widths: &[u32], graphs: &[&str]| {
        let graphs =
            graphs.iter().map(|&name| Ok((name.to_owned(), Graph::generate(name)?))).collect::<wgnn::Result<_>>()?;
        Selection { ops: vec![op.to_owned()], widths: widths.into(), graphs, ..Selection::default() }.jobs()
    };
    let parts = [
        select("spmm", &[16, 64], &GRAPHS)?,
        select("attention", &[64], &GRAPHS[1..3])?,
        select("gemm", &[64], &GRAPHS[..1])?,
    ];
    Ok(parts.concat())
}

pub fn record() -> Result<(), Box<dyn Error>> {
    let (device, jobs) = (Device::gpu()?, jobs()?);
    let gpu = gpu_of(&device, "recording")?;
    let mut table = Table {
        format: FORMAT,
        adapter: gpu.adapter.identity.clone(),
        driver: gpu.adapter.driver.clone(),
        capabilities: gpu.capabilities.clone(),
        calibration: Calibration::of_adapter(gpu)?,
        workloads: jobs.iter().map(|job| (job.graph.clone(), job.task.clone())).collect(),
        ms: BTreeMap::new(),
    };
    let mut drift_probe = DriftProbe::new(gpu, &table.calibration)?;
    for (index, job) in jobs.iter().enumerate() {
        eprintln!("recording {} on {}", job.task, job.graph);
        for (choice, ms) in time_every_choice(gpu, job, &mut drift_probe)? {
            table.ms.entry(choice.to_string()).or_insert_with(|| vec![None; jobs.len()])[index] = Some(rounded(ms));
        }
    }
    std::fs::create_dir_all(folder())?;
    Ok(write_json(&folder().join(table.adapter.key() + ".json"), &table, 2)?)
}

/// In shuffled passes, so that the machine's slow spells fall evenly. Times are medians at the calibrated pace.
fn time_every_choice(
    gpu: &std::sync::Arc<Gpu>,
    job: &Job,
    drift_probe: &mut DriftProbe,
) -> wgnn::Result<Vec<(Choice, f64)>> {
    let (workload, mut random) = (job.workload(1)?, Random::new(1));
    let (mut field, mut times) = (Vec::new(), Vec::new());
    for choice in Choice::space(&job.task, &gpu.capabilities) {
        let contestant = Contestant::admit(gpu, &workload, &choice)?;
        if contestant.first_ms > HOPELESS_MS {
            times.push((choice, contestant.first_ms / drift_probe.pace()?));
        } else {
            field.push((contestant, choice, Vec::new()));
        }
    }
    for pass in 0..PASSES {
        random.shuffle(&mut field);
        let best = field.iter().map(|(.., samples)| median(samples)).fold(f64::INFINITY, f64::min);
        for (contestant, _, samples) in &mut field {
            let behind = quantile(samples, 0.0) / best;
            if pass == 0 || behind < if pass < FIRST_PASSES { 4.0 } else { 1.3 } {
                samples.push(contestant.milliseconds()? / drift_probe.pace()?);
            }
        }
    }
    times.extend(field.into_iter().map(|(_, choice, samples)| (choice, median(&samples))));
    Ok(times)
}
