//! Seeded synthetic graphs, named like `rmat:nodes=65536,edges=1000000,seed=1`.

use std::collections::BTreeMap;

use super::{Graph, Split, check_size};
use crate::error::{Place, Result, ensure, error};
use crate::matrix::Matrix;
use crate::random::Random;

type Edges = Vec<(u32, u32)>;
type Generator = fn(&mut Settings, &mut Random) -> Result<Graph>;

const GENERATORS: [(&str, Generator); 6] =
    [("uniform", uniform), ("rmat", rmat), ("grid", grid), ("star", star), ("batch", batch), ("planted", planted)];

/// Whether `text` has the form of a generator and not of a path. `C:` is a drive.
pub fn is_generator(text: &str) -> bool {
    text.split_once(':').is_some_and(|(kind, _)| kind.len() > 1 && kind.bytes().all(|b| b.is_ascii_alphabetic()))
}

impl Graph {
    /// Generates a synthetic graph, such as `rmat:nodes=65536,edges=1000000,seed=1`.
    ///
    /// The kinds are `uniform`, `rmat`, `grid`, `star`, `batch` and `planted`; `features=N` adds
    /// random node features. The same text gives the same graph in every release.
    pub fn generate(text: &str) -> Result<Self> {
        generate(text).at(text)
    }
}

fn generate(text: &str) -> Result<Graph> {
    let (kind, settings) = text.split_once(':').unwrap_or((text, ""));
    let (_, generator) = GENERATORS.iter().find(|(name, _)| *name == kind).ok_or_else(|| {
        error!(Input, "unknown generator `{kind}`; expected one of {}", GENERATORS.map(|(name, _)| name).join(", "))
    })?;
    let mut settings = Settings::parse(settings)?;
    let mut random = Random::new(settings.get("seed", Some(1))? as u64);
    let mut graph = generator(&mut settings, &mut random)?;
    let features = settings.get("features", Some(0))?;
    if features > 0 {
        let x = random.matrix(graph.num_nodes(), features, -1.0, 1.0)?;
        graph = graph.with_matrix("x", x)?;
    }
    match settings.given.keys().next() {
        Some(name) => Err(error!(Input, "unknown setting `{name}`; `{kind}` takes {}", settings.known.join(", "))),
        None => Ok(graph),
    }
}

struct Settings<'a> {
    given: BTreeMap<&'a str, usize>,
    known: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let mut given = BTreeMap::new();
        for setting in text.split(',').filter(|setting| !setting.trim().is_empty()) {
            let parsed = setting.split_once('=').and_then(|(name, n)| Some((name.trim(), n.trim().parse().ok()?)));
            let (name, value) = parsed.ok_or_else(|| error!(Input, "expected NAME=WHOLE-NUMBER, found `{setting}`"))?;
            ensure!(given.insert(name, value).is_none(), "`{name}` is given twice");
        }
        Ok(Self { given, known: Vec::new() })
    }

    fn get(&mut self, name: &'static str, default: Option<usize>) -> Result<usize> {
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        self.given.remove(name).or(default).ok_or_else(|| error!(Input, "the setting `{name}` is missing"))
    }

    fn positive(&mut self, name: &'static str, default: Option<usize>) -> Result<usize> {
        let value = self.get(name, default)?;
        ensure!(value > 0, "`{name}` must be at least 1");
        Ok(value)
    }
}

fn reserve_edges(nodes: usize, edges: usize) -> Result<Edges> {
    check_size(nodes, edges)?;
    let mut list = Vec::new();
    list.try_reserve_exact(edges).map_err(|_| error!(OutOfMemory, "cannot allocate {edges} edges"))?;
    Ok(list)
}

fn link(edges: &mut Edges, a: usize, b: usize) {
    edges.extend([(a as u32, b as u32), (b as u32, a as u32)]);
}

/// Builds the graph, with its edges sorted by target and then source, as a coalesced sparse matrix is.
fn finish(nodes: usize, mut edges: Edges) -> Result<Graph> {
    edges.sort_unstable_by_key(|&(source, target)| (u64::from(target) << 32) | u64::from(source));
    Graph::from_edges(nodes, edges)
}

fn uniform(settings: &mut Settings, random: &mut Random) -> Result<Graph> {
    let (nodes, count) = (settings.positive("nodes", None)?, settings.get("edges", None)?);
    let mut edges = reserve_edges(nodes, count)?;
    edges.extend((0..count).map(|_| (random.below(nodes) as u32, random.below(nodes) as u32)));
    finish(nodes, edges)
}

/// Recursive quadrants with Graph500's probabilities: 0.57, 0.19, 0.19 and 0.05.
fn rmat(settings: &mut Settings, random: &mut Random) -> Result<Graph> {
    let (nodes, count) = (settings.positive("nodes", None)?, settings.get("edges", None)?);
    let mut edges = reserve_edges(nodes, count)?;
    while edges.len() < count {
        let (mut source, mut target) = (0, 0);
        for _ in 0..nodes.next_power_of_two().ilog2() {
            let draw = random.unit();
            let quadrant = u32::from(draw >= 0.57) + u32::from(draw >= 0.76) + u32::from(draw >= 0.95);
            (source, target) = (source * 2 + quadrant / 2, target * 2 + quadrant % 2);
        }
        if (source.max(target) as usize) < nodes {
            edges.push((source, target));
        }
    }
    finish(nodes, edges)
}

/// A square mesh of four neighbours. `shuffle=1` numbers its nodes at random.
fn grid(settings: &mut Settings, random: &mut Random) -> Result<Graph> {
    let nodes = settings.positive("nodes", None)?;
    let mut edges = reserve_edges(nodes, nodes.saturating_mul(4))?;
    let mut name: Vec<usize> = (0..nodes).collect();
    if settings.get("shuffle", Some(0))? != 0 {
        random.shuffle(&mut name);
    }
    let side = nodes.isqrt();
    for node in 0..nodes {
        if node % side > 0 {
            link(&mut edges, name[node], name[node - 1]);
        }
        if node >= side {
            link(&mut edges, name[node], name[node - side]);
        }
    }
    finish(nodes, edges)
}

/// Node 0 linked to every other.
fn star(settings: &mut Settings, _: &mut Random) -> Result<Graph> {
    let nodes = settings.positive("nodes", None)?;
    let mut edges = reserve_edges(nodes, nodes.saturating_mul(2))?;
    (1..nodes).for_each(|leaf| link(&mut edges, 0, leaf));
    finish(nodes, edges)
}

/// Many graphs shaped like molecules: a random tree of `size` nodes, and one edge that closes a ring.
fn batch(settings: &mut Settings, random: &mut Random) -> Result<Graph> {
    let (graphs, size) = (settings.positive("graphs", None)?, settings.positive("size", Some(20))?);
    let nodes = graphs.saturating_mul(size);
    let mut edges = reserve_edges(nodes, nodes.saturating_mul(2))?;
    for first in (0..nodes).step_by(size) {
        (1..size).for_each(|node| link(&mut edges, first + node, first + node - 1 - random.below(node.min(3))));
        link(&mut edges, first, first + size - 1);
    }
    finish(nodes, edges)?.with_batch(&(0..nodes).map(|node| (node / size) as u32).collect::<Vec<_>>())
}

/// Communities that keep `inside` percent of their edges to themselves, with labels and weakly informative features.
fn planted(settings: &mut Settings, random: &mut Random) -> Result<Graph> {
    let (nodes, count) = (settings.positive("nodes", None)?, settings.get("edges", None)?);
    let classes = settings.positive("classes", Some(4))?.min(nodes);
    let width = settings.positive("features", Some(16))?;
    let inside = settings.get("inside", Some(80))?;
    ensure!(inside <= 100, "`inside` is a percentage, and must be at most 100");
    let mut edges = reserve_edges(nodes, count)?;
    for _ in 0..count / 2 {
        let node = random.below(nodes);
        let class = node % classes;
        let peer = class + classes * random.below((nodes - class).div_ceil(classes));
        link(&mut edges, node, if random.unit() < inside as f32 / 100.0 { peer } else { random.below(nodes) });
    }
    let hint = |node: usize, column: usize| if column % classes == node % classes { 0.4 } else { 0.0 };
    let x = Matrix::from_fn(nodes, width, |node, column| hint(node, column) + random.between(-1.0, 1.0))?;
    let mut graph = finish(nodes, edges)?.with_matrix("x", x)?;
    graph.set_labels((0..nodes).map(|node| (node % classes) as i64).collect());
    graph.set_mask(Split::Train, (0..nodes).map(|node| node < nodes / 5).collect());
    graph.set_mask(Split::Test, (0..nodes).map(|node| node >= nodes / 5).collect());
    Ok(graph)
}
