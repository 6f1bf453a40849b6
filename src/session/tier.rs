//! One field's rows by where they lie: on an adapter, in host memory that it can read, or only with the host.

use std::sync::Arc;

use crate::error::Result;
use crate::gpu::{DeviceBuffer, Gpu};
use crate::graph::Picks;
use crate::ir::Residence;
use crate::matrix::Matrix;
use crate::passes::{Move, Source};
use crate::plan::Layout;
use crate::runtime::Executable;

const COLD: u32 = u32::MAX;

/// A matrix in parts that can each be bound. Plans find the buffers by their matrices while these hold them.
struct Shards {
    residence: Residence,
    height: usize,
    parts: Vec<(Arc<Matrix>, Arc<DeviceBuffer>)>,
}

impl Shards {
    fn new(gpu: &Gpu, matrix: &Arc<Matrix>, residence: Residence, most_bytes: u64) -> Result<Self> {
        let layout = |rows| Layout::padded(rows, matrix.width()).in_residence(residence);
        let height = (most_bytes as usize / layout(1).row_bytes()).max(1);
        let hold = |first: usize| {
            let part = Arc::new(Matrix::view(matrix, first..matrix.rows().min(first + height)));
            gpu.hold(&part, layout(part.rows()), residence).map(|buffer| (part, buffer))
        };
        Ok(Self { residence, height, parts: (0..matrix.rows()).step_by(height).map(hold).collect::<Result<_>>()? })
    }

    /// For `(row, place)` pairs. A part that gives no row is listed too, so that every plan counts its memory.
    fn sources(&self, reads: &[(u32, u32)]) -> impl Iterator<Item = Source> {
        let mut moves = vec![(Vec::new(), Vec::new()); self.parts.len()];
        for &(row, place) in reads {
            let (from, to) = &mut moves[row as usize / self.height];
            from.push((row as usize % self.height) as u32);
            to.push(place);
        }
        self.parts.iter().zip(moves).map(|((matrix, _), (from, to))| Source {
            matrix: matrix.clone(),
            residence: self.residence,
            rows: Move { from: Picks::List(from.into()), to: Picks::List(to.into()) },
        })
    }
}

pub struct Tier {
    features: Arc<Matrix>,
    /// For each node, its row among the hot ones.
    slots: Vec<u32>,
    hot: Shards,
    exposed: Option<Shards>,
}

/// What a batch read.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    pub rows: u64,
    pub hits: u64,
    hit_bytes: u64,
    pub moved_bytes: u64,
}

impl Reads {
    /// Returns what the executable really read. A streamed plan takes all rows from the host.
    pub fn by(self, executable: &Executable) -> Self {
        match executable.plan().is_some_and(|plan| plan.is_streamed()) {
            true => Self { rows: self.rows, moved_bytes: self.moved_bytes + self.hit_bytes, ..Self::default() },
            false => self,
        }
    }
}

impl std::ops::AddAssign for Reads {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.hits += other.hits;
        self.hit_bytes += other.hit_bytes;
        self.moved_bytes += other.moved_bytes;
    }
}

pub fn row_bytes(features: &Matrix) -> u64 {
    Layout::padded(1, features.width()).filled_bytes()
}

impl Tier {
    /// No buffer is larger than `shard_bytes`.
    pub fn new(gpu: &Gpu, features: &Arc<Matrix>, hot_nodes: &[u32], shard_bytes: u64) -> Result<Self> {
        let mut slots = vec![COLD; features.rows()];
        hot_nodes.iter().zip(0..).for_each(|(&node, slot)| slots[node as usize] = slot);
        let hot = Shards::new(gpu, &Arc::new(features.gather(hot_nodes)?), Residence::Device, shard_bytes)?;
        Ok(Self { features: features.clone(), slots, hot, exposed: None })
    }

    /// Lets kernels gather the cold rows, or with no size leaves that to the host.
    pub fn expose(&mut self, gpu: &Gpu, shard_bytes: Option<u64>) -> Result<()> {
        let shards = shard_bytes.map(|bytes| Shards::new(gpu, &self.features, Residence::Host, bytes));
        shards.transpose().map(|shards| self.exposed = shards)
    }

    /// Returns where these nodes' rows come from.
    pub fn supply(&self, nodes: &[u32]) -> Result<(Vec<Source>, Reads)> {
        let (mut hot, mut cold, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for (&node, place) in nodes.iter().zip(0..) {
            match self.slots[node as usize] {
                COLD => cold.push((node, place)),
                slot => hot.push((slot, place)),
            }
        }
        sources.extend(self.hot.sources(&hot));
        match &self.exposed {
            Some(exposed) => sources.extend(exposed.sources(&cold)),
            None => {
                let matrix = Arc::new(self.features.rows_at(cold.iter().map(|&(node, _)| node as usize))?);
                let to = Picks::List(Arc::new(cold.iter().map(|&(_, place)| place).collect()));
                let rows = Move { from: Picks::Run(0..cold.len()), to };
                sources.push(Source { matrix, residence: Residence::Uploaded, rows });
            }
        }
        let [moved_bytes, hit_bytes] = [&cold, &hot].map(|rows| rows.len() as u64 * row_bytes(&self.features));
        Ok((sources, Reads { rows: nodes.len() as u64, hits: hot.len() as u64, hit_bytes, moved_bytes }))
    }
}
