//! Flags that several commands take.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use wgnn::unstable::{Database, Selection, Size, Sizes, error, is_generator};
use wgnn::{Device, ErrorKind, FrozenChoices, Graph, Model, Options, Pass, Precision, Result, Session};

use crate::ranks::Rank;
use crate::reading::Reading;
use crate::sharing::{Splitting, load_graph};

#[derive(clap::Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// auto, gpu, cpu, reference, or an adapter's id, its number or part of its name
    #[arg(long, global = true, default_value = "auto")]
    pub device: String,
    /// The folder of your tuning database [default: WGNN_DB, or in your data folder]
    #[arg(long, global = true, value_name = "DIR")]
    db: Option<PathBuf>,
    /// The most memory that a model takes on an adapter, such as 64MiB; beyond it values wait on the host
    #[arg(long, global = true, value_name = "SIZE")]
    pub memory_limit: Option<Size>,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    pub rank: Option<Rank>,
}

impl Shared {
    pub fn database(&self) -> Database {
        self.db.clone().map_or_else(Database::from_environment, |folder| Database(Some(folder)))
    }

    /// Whether this process prints the results and writes the files.
    pub fn is_lead(&self) -> bool {
        self.rank.as_ref().is_none_or(|rank| rank.world.rank == 0)
    }

    pub fn limited(&self, options: Options) -> Options {
        self.memory_limit.iter().fold(options, |options, limit| options.memory_limit(limit.0))
    }

    pub fn open_device(&self) -> Result<Device> {
        self.open(&self.device)
    }

    pub fn open(&self, name: &str) -> Result<Device> {
        // A name that matches nothing is bad usage, and a machine without any adapter is not.
        let misnamed = |cause: wgnn::Error| match cause.kind() {
            ErrorKind::NoAdapter if !name.split(',').all(|own| ["gpu", "cpu"].contains(&own.trim())) => {
                error(ErrorKind::Input, cause.to_string())
            }
            _ => cause,
        };
        let device = Device::named(name).map_err(misnamed)?;
        Ok(match &self.db {
            Some(folder) => device.with_database(folder),
            None => device,
        })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Storage {
    F32,
    F16,
}

impl Storage {
    pub fn options(self) -> Options {
        Options::new().precision(if self == Self::F16 { Precision::F16 } else { Precision::F32 })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Rewrite {
    /// One product for each distinct node and relation, not for each edge
    Compaction,
    /// Weights multiplied together ahead of time
    LinearReordering,
    /// MaxK aggregated from its kept values
    CompactMaxk,
}

/// A model with its graph.
#[derive(clap::Args)]
pub struct ModelRun {
    /// A model.json, or a safetensors file that holds its own description
    #[arg(long)]
    model: PathBuf,
    /// The safetensors weights of a model.json
    #[arg(long)]
    weights: Option<PathBuf>,
    /// A graph file, a TU dataset's folder, saved parts, or a generator such as rmat:nodes=1000,edges=9000,features=16
    #[arg(long)]
    pub graph: PathBuf,
    /// How an adapter stores features; sums are always f32
    #[arg(long, default_value = "f32")]
    precision: Storage,
    /// Renumber nodes for locality; the output keeps your order
    #[arg(long)]
    reorder: bool,
    /// Use the configurations in this file, which `explain --freeze` writes
    #[arg(long, value_name = "FILE")]
    frozen: Option<PathBuf>,
    /// Switch rewrites off, to measure them or rule them out; several with commas
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    without: Vec<Rewrite>,
    /// Keep a streamed model's values in files in this folder, and not in host memory
    #[arg(long, value_name = "DIR", requires = "memory_limit")]
    offload_dir: Option<PathBuf>,
    #[command(flatten)]
    splitting: Splitting,
    #[command(flatten)]
    reading: Reading,
}

impl ModelRun {
    /// A run that `is_projected` may have settings for devices that are not here.
    pub fn open(&self, shared: &Shared, is_projected: bool) -> Result<(Session, Graph)> {
        let model = load_model(&self.model, self.weights.as_deref())?;
        let graph = load_graph(shared, &self.reading, Some(&model), &self.graph, shared.memory_limit.is_some())?;
        let device = self.splitting.open(shared)?;
        let sharing = self.splitting.sharing(&graph, Some(&device).filter(|_| !is_projected))?;
        let mut options = shared.limited(self.precision.options().reorder(self.reorder).sharing(sharing));
        options = self.offload_dir.iter().fold(options, Options::offload_dir);
        for rewrite in &self.without {
            options = options.without(match rewrite {
                Rewrite::Compaction => Pass::Compaction,
                Rewrite::LinearReordering => Pass::LinearReordering,
                Rewrite::CompactMaxk => Pass::CompactMaxK,
            });
        }
        if let Some(path) = &self.frozen {
            options = options.frozen(FrozenChoices::load(path)?);
        }
        Ok((Session::with_options(&device, &model, options)?, graph))
    }

    pub fn blame<T>(&self, outcome: Result<T>) -> Result<T> {
        blame(&self.model, &self.graph, outcome)
    }
}

/// A mismatch between a model and a graph is in neither file alone.
pub fn blame<T>(model: &Path, graph: &Path, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|cause| error(cause.kind(), format!("{} on {}: {cause}", model.display(), graph.display())))
}

/// Single kernels on graphs.
#[derive(clap::Args)]
pub struct Workloads {
    /// spmm, attention, sddmm, softmax, gemm, traverse, maxk_spmm, top_k and so on; several with commas
    #[arg(long, value_delimiter = ',')]
    op: Vec<String>,
    /// Columns of the features; several with commas
    #[arg(long, value_delimiter = ',')]
    width: Vec<u32>,
    /// Heads of an attention or an SDDMM, or an SpMM's weights per edge (0 for none)
    #[arg(long, requires = "op")]
    heads: Option<u32>,
    /// A GEMM's inner size [default: its width]
    #[arg(long, requires = "op")]
    depth: Option<u32>,
    /// The values that MaxK keeps, or the neighbours that a search finds [default: 16]
    #[arg(long, requires = "op")]
    k: Option<u32>,
    /// A graph file, or a generator such as rmat:nodes=65536,edges=1000000,seed=1; may be repeated
    #[arg(long)]
    pub graph: Vec<PathBuf>,
    /// How an adapter stores features; sums are always f32
    #[arg(long, default_value = "f32")]
    pub precision: Storage,
    #[command(flatten)]
    pub reading: Reading,
}

impl Workloads {
    pub fn selection(&self) -> Result<Selection> {
        let graphs = self
            .graph
            .iter()
            .map(|source| Ok((label(source), self.reading.load_matrix(source)?)))
            .collect::<Result<_>>()?;
        let half = self.precision == Storage::F16;
        Ok(Selection {
            ops: self.op.clone(),
            widths: self.width.clone(),
            sizes: Sizes { heads: self.heads, depth: self.depth, k: self.k },
            half,
            graphs,
        })
    }
}

pub fn load_model(model: &Path, weights: Option<&Path>) -> Result<Model> {
    weights.map_or_else(|| Model::load(model), |weights| Model::load_with_weights(model, weights))
}

fn generator(source: &Path) -> Option<&str> {
    source.to_str().filter(|text| is_generator(text) && !source.exists())
}

/// Without its folder, since results get shared.
pub fn label(source: &Path) -> String {
    generator(source)
        .map_or_else(|| source.file_name().unwrap_or_default().to_string_lossy().into_owned(), str::to_owned)
}

/// Checked before the work, and so that no file gets a format that its name denies.
pub fn expect_extension(path: &Path, extension: &str) -> Result<()> {
    match path.extension().is_none_or(|found| found.eq_ignore_ascii_case(extension)) {
        true => Ok(()),
        false => Err(error(ErrorKind::Input, format!("{}: expected a name that ends in .{extension}", path.display()))),
    }
}
