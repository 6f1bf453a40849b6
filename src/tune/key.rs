//! Buckets of tasks that share an entry, and the distance between tasks that do not.

use std::fmt;

use crate::kernels::{Operation, Task};

/// Each size is the upper end of its bucket.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    op: &'static str,
    /// An SpMM's weights per edge: 0, 1, or 2 for more.
    weights: Option<u32>,
    pub width: u32,
    /// A GEMM's depth, a head's width, or k.
    inner: u32,
    size: u64,
    degree: u64,
    skew: u64,
    half: bool,
}

fn power_above(base: f64, value: f64) -> u64 {
    base.powf((value.max(1.0).log2() / base.log2()).ceil()) as u64
}

fn inner(task: &Task) -> u32 {
    match task.op {
        Operation::Gemm { depth } | Operation::Contract { depth } => depth,
        Operation::SegmentGemm { depth, blocks } | Operation::Outer { depth, blocks } => depth / blocks,
        Operation::Attention { heads }
        | Operation::AttentionSums { heads }
        | Operation::Sddmm { heads }
        | Operation::Fold { heads, .. } => task.width / heads,
        _ => task.op.k().max(1),
    }
}

impl Key {
    pub fn of(task: &Task) -> Self {
        Self {
            op: task.op.name(),
            weights: matches!(task.op, Operation::Spmm { .. }).then(|| task.op.heads().min(2)),
            // A softmax works by element, and the others by vector.
            width: task.width.next_power_of_two().max(if task.op == Operation::Softmax { 1 } else { 4 }),
            inner: inner(task).next_power_of_two(),
            size: power_above(4.0, task.rows as f64 + task.edges()),
            degree: power_above(2.0, task.graph.mean_degree()),
            // With a skew below 1.5, a graph counts as regular.
            skew: power_above(4.0, task.graph.skew() / 1.5),
            half: task.half,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weights = self.weights.map_or("", |weights| [" unweighted", " weighted", " heads"][weights as usize]);
        write!(f, "{}{weights} width={}", self.op, self.width)?;
        for (name, value) in
            [("inner", self.inner.into()), ("size", self.size), ("degree", self.degree), ("skew", self.skew)]
        {
            if value > 1 {
                write!(f, " {name}={value}")?;
            }
        }
        f.write_str(if self.half { " f16" } else { "" })
    }
}

/// Roughly how differently two tasks rank configurations: a doubled width counts 3, a doubled degree 1.
pub fn distance(a: &Task, b: &Task) -> f64 {
    let (key_a, key_b) = (Key::of(a), Key::of(b));
    if key_a.op != key_b.op {
        return f64::INFINITY;
    }
    let octaves = |size: &dyn Fn(&Task) -> f64| (size(a).max(1.0) / size(b).max(1.0)).log2().abs();
    3.0 * octaves(&|task| Key::of(task).width.into())
        + 0.5 * octaves(&|task| inner(task).into())
        + 0.25 * octaves(&|task| task.rows as f64 + task.edges())
        + octaves(&|task| task.graph.mean_degree())
        + 0.5 * octaves(&|task| task.graph.skew().min(64.0))
        + 4.0 * (a.graph.fuller_half - b.graph.fuller_half).abs()
        + 0.5 * f64::from(u8::from(key_a.weights != key_b.weights) + u8::from(a.half != b.half))
}
