//! What the tests share.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use npyz::WriterBuilder;
use serde_json::Value;
use tempfile::TempDir;
use wgnn::ndarray::{Array2, ArrayD, Zip};
use wgnn::unstable::{Activity, gpu_of};
use wgnn::{Device, Differentiator, Graph, Layer, Model, Options, Session, Sharing, Strategy};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn model(name: &str) -> Model {
    Model::load(fixture(&format!("models/{name}.safetensors"))).unwrap()
}

pub fn layer(description: Value) -> Layer {
    description.as_object().unwrap().iter().fold(Layer::new(""), |layer, (key, value)| layer.option(key, value.clone()))
}

pub fn graph() -> Graph {
    Graph::load(fixture("graph.npz")).unwrap()
}

/// A fixture's graph without its edge weights, which the command would warn of if the model does not read them.
pub fn unweighted(name: &str) -> Graph {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(fixture(name)).unwrap()).unwrap();
    let mut kept = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for position in 0..archive.len() {
        let entry = archive.by_index_raw(position).unwrap();
        if !entry.name_raw().starts_with(b"edge_weight") {
            kept.raw_copy_file(entry).unwrap();
        }
    }
    Graph::from_bytes(kept.finish().unwrap().get_ref()).unwrap()
}

/// A model that `tests/fixtures/make_fixtures.py` wrote, with its graph and PyG's answer.
pub struct Fixture {
    pub name: String,
    pub model: Model,
    pub graph: Graph,
    pub expected: Array2<f32>,
}

pub fn fixtures() -> impl Iterator<Item = Fixture> {
    let files = fixture("models").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let names: BTreeSet<_> = files.filter_map(|file| file.strip_suffix(".npy").map(str::to_owned)).collect();
    assert!(names.len() >= 45);
    names.into_iter().map(|name| Fixture {
        model: model(&name),
        graph: if name.starts_with("typed") { Graph::load(fixture("typed.npz")).unwrap() } else { graph() },
        expected: read_npy(&fixture(&format!("models/{name}.npy"))),
        name,
    })
}

pub fn on_cpu(model: &Model, graph: &Graph) -> Array2<f32> {
    Session::new(&Device::cpu(), model).unwrap().run(graph).unwrap()
}

/// The best adapter, with the shipped entries and none of the user's.
pub fn gpu() -> Device {
    gpu_binding(u64::MAX)
}

pub fn gpu_binding(bytes: u64) -> Device {
    let device = wgnn::unstable::gpu_binding(bytes).unwrap_or_else(|cause| panic!("{cause}; scripts/test does that"));
    device.with_database(Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-entries")).with_pipeline_cache(None)
}

/// The devices that need no driver.
pub fn hosts() -> [Device; 2] {
    [Device::reference(), Device::cpu()]
}

pub fn devices() -> [Device; 3] {
    [Device::reference(), Device::cpu(), gpu()]
}

/// A letter for each: `c` for the CPU, and `g` for a device of its own on the best adapter.
pub fn several(letters: &str) -> Device {
    Device::several(letters.chars().map(|letter| if letter == 'g' { gpu() } else { Device::cpu() })).unwrap()
}

pub const SPLITS: [Strategy; 5] =
    [Strategy::Graph, Strategy::Feature, Strategy::Tensor, Strategy::Pipeline, Strategy::Hybrid];

pub fn split_by(strategy: Strategy) -> Options {
    Options::new().sharing(Sharing::new().strategy(strategy))
}

pub fn generated(shape: &str, seed: usize) -> Graph {
    Graph::generate(&format!("{shape},features=6,seed={seed}")).unwrap()
}

/// What the device was asked for while `work` ran.
pub fn activity(device: &Device, work: impl FnOnce()) -> Activity {
    let now = || *gpu_of(device, "counting").unwrap().activity();
    let (before, (), after) = (now(), work(), now());
    Activity {
        compilations: after.compilations - before.compilations,
        allocations: after.allocations - before.allocations,
        submissions: after.submissions - before.submissions,
        waits: after.waits - before.waits,
        written_bytes: after.written_bytes - before.written_bytes,
        watched_bytes: None,
    }
}

/// The most that wgpu's allocator held while `work` ran, over what it held before. OpenGL does not say.
pub fn watched_bytes(device: &Device, work: impl FnOnce()) -> Option<u64> {
    let gpu = gpu_of(device, "watching").unwrap();
    let before = gpu.allocated_bytes()?;
    gpu.activity().watched_bytes = Some(before);
    work();
    gpu.activity().watched_bytes.take().map(|most| most - before)
}

/// The folder of public graphs and PyG's cases, if it is there.
pub fn data(left_out: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("WGNN_DATA")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared"), PathBuf::from);
    if folder.join("cases").is_dir() {
        return Some(folder);
    }
    assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs the data folder; set WGNN_DATA");
    // Past the test harness, which would hide it.
    let notice = format!("WGNN_DATA names no data folder, so this is left out: {left_out}\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
    None
}

pub fn npy<T: npyz::AutoSerialize + Copy>(shape: &[u64], values: &[T]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(shape).writer(&mut bytes).begin_nd().unwrap();
    writer.extend(values.iter().copied()).unwrap();
    writer.finish().unwrap();
    bytes
}

pub fn npz(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn read_npy(path: &Path) -> Array2<f32> {
    let file = npyz::NpyFile::new(std::fs::File::open(path).unwrap()).unwrap();
    let shape = (file.shape()[0] as usize, file.shape()[1] as usize);
    assert_eq!(file.order(), npyz::Order::C);
    Array2::from_shape_vec(shape, file.into_vec().unwrap()).unwrap()
}

pub fn read_tensors(path: &Path) -> BTreeMap<String, ArrayD<f32>> {
    let bytes = std::fs::read(path).unwrap();
    let array = |view: safetensors::tensor::TensorView| {
        ArrayD::from_shape_vec(view.shape(), bytemuck::pod_collect_to_vec(view.data())).unwrap()
    };
    safetensors::SafeTensors::deserialize(&bytes)
        .unwrap()
        .iter()
        .map(|(name, view)| (name.to_owned(), array(view)))
        .collect()
}

/// The gradients of the sum of `out[i, j] × cos(i + 2j)`. Those by fields are named `input.FIELD`.
pub fn wavy_gradients(
    mut by: Differentiator,
    graph: &Graph,
    shape: (usize, usize),
) -> wgnn::Result<BTreeMap<String, ArrayD<f32>>> {
    let upstream = Array2::from_shape_fn(shape, |(row, column)| ((row + 2 * column) as f64).cos() as f32);
    let gradients = by.run_weighted(graph, upstream.view())?;
    let inputs = gradients.inputs.into_iter().map(|(name, own)| (format!("input.{name}"), own.into_dyn()));
    Ok(gradients.weights.into_iter().chain(inputs).collect())
}

/// The tensors that are off by more than `slack` times 1e-3 of their largest magnitude, and 1e-4 of the largest of all.
pub fn wrong_gradients(
    actual: &BTreeMap<String, ArrayD<f32>>,
    expected: &BTreeMap<String, ArrayD<f32>>,
    slack: f32,
) -> Vec<String> {
    let largest = |tensor: &ArrayD<f32>| tensor.fold(0.0, |most: f32, value| most.max(value.abs()));
    let overall = expected.values().map(largest).fold(0.0, f32::max);
    let names = BTreeSet::from_iter(actual.keys().chain(expected.keys()));
    let fault = |name: &String| {
        let (difference, scale) = match (actual.get(name), expected.get(name)) {
            (Some(a), Some(b)) if a.shape() != b.shape() || b.iter().any(|value| value.is_nan()) => {
                (f32::INFINITY, 0.0)
            }
            (Some(a), Some(b)) => (largest(&(a - b)), largest(b)),
            (a, b) => (a.or(b).map_or(0.0, largest), 0.0),
        };
        (difference > slack * f32::max(1e-3 * scale, 1e-4 * overall))
            .then(|| format!("{name}: off by {difference} of {scale}"))
    };
    names.into_iter().filter_map(fault).collect()
}

/// Each element is within `tolerance` times its row's largest expected magnitude, or 1 if that is less.
#[track_caller]
pub fn assert_close(actual: &Array2<f32>, expected: &Array2<f32>, tolerance: f32, context: &str) {
    assert_eq!(actual.dim(), expected.dim(), "{context}");
    Zip::from(actual.rows()).and(expected.rows()).for_each(|actual, expected| {
        let allowed = tolerance * expected.fold(1.0, |scale: f32, value| scale.max(value.abs()));
        assert!(
            actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= allowed),
            "{context}: {actual} is not {expected}"
        );
    });
}

/// A folder in which the command runs, with its own tuning database.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for name in ["gcn.safetensors", "gat.safetensors"] {
            std::fs::copy(fixture("models").join(name), sandbox.path(name)).unwrap();
        }
        unweighted("graph.npz").save(sandbox.path("graph.npz")).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgnn"));
        command.args(line.split(' ')).current_dir(self.0.path()).env("WGNN_DB", "db").env("WGNN_POWERCAP", "powercap");
        command.env("WGNN_CACHE", "");
        command
    }

    /// Standard output, of a run that succeeds and has nothing to warn of.
    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success() && stderr.is_empty(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// A failure with this exit status, whose message has every part.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, parts: &[&str]) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{line}: {message}");
        assert!(message.lines().count() <= 2 && parts.iter().all(|part| message.contains(part)), "{line}: {message}");
    }

    /// The name of the one adapter's file in the database.
    pub fn tuning_file(&self) -> String {
        let paths = self.path("db").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<_> = paths.filter(|path| path.extension() == Some(OsStr::new("json"))).collect();
        assert_eq!(files.len(), 1);
        format!("db/{}", files[0].file_name().unwrap().display())
    }
}

/// One array of a `.npz`, with a vector as a column.
pub fn read_npz<T: npyz::Deserialize>(path: &Path, name: &str) -> Array2<T> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(path).unwrap()).unwrap();
    let file = npyz::NpyFile::new(archive.by_name(&format!("{name}.npy")).unwrap()).unwrap();
    let shape = (file.shape()[0] as usize, file.shape().get(1).map_or(1, |&width| width as usize));
    Array2::from_shape_vec(shape, file.into_vec().unwrap()).unwrap()
}

/// The exported fixture, whose `forward` has names of its own, and its graph.
pub fn springs() -> (Model, Graph) {
    let model = Model::load(fixture("springs.safetensors")).unwrap();
    let graph = Graph::load_with(fixture("springs.npz"), &wgnn::ReadOptions::new().for_model(&model)).unwrap();
    (model, graph)
}

/// PyTorch's answer for one of its outputs.
pub fn springs_answer(name: &str) -> Array2<f32> {
    read_npz(&fixture("springs-answers.npz"), name)
}

#[track_caller]
pub fn assert_refused<T>(outcome: wgnn::Result<T>, parts: &[&str]) {
    let Err(cause) = outcome else { panic!("it was not refused for {parts:?}") };
    let message = cause.to_string();
    assert!(cause.kind() == wgnn::ErrorKind::Input && parts.iter().all(|part| message.contains(part)), "{message}");
}
