//! The memory that a phase takes for each of its rows, and the cut that keeps it within bounds.

use std::ops::Range;
use std::sync::Arc;

use super::frame::{Frame, Level};
use crate::graph::Words;
use crate::ir::{Access, Arrangement, IterationDomain, Op, Value};
use crate::passes::Bound;

/// Each takes host memory, and a trip to the device.
const MOST_BLOCKS: usize = 1 << 15;
/// A row that is no longer is never split by a kernel.
const SHORTEST_PIECE: u32 = 32;

/// The bytes that a block may take.
#[derive(Clone, Copy)]
pub struct TileBudget {
    /// The largest binding.
    pub binding: u64,
    /// All the memory of one block, if blocks are streamed.
    pub streamed: Option<u64>,
    /// The alignment of each part of what a block is sent.
    pub alignment: u64,
}

/// Why an operation cannot be cut small enough.
#[derive(Clone, Copy, Debug)]
pub struct Misfit {
    pub value: Value,
    /// The budget, as a share of what its smallest block takes.
    pub share: f64,
    /// The bytes of the weights in that block, if they are much of it.
    pub weights: Option<u64>,
    /// The edges of its longest row.
    pub degree: usize,
}

/// Buffers are as large as the largest block needs, so each kind of them has its own bound.
#[derive(Clone, Copy, PartialEq)]
enum Account {
    /// Counts twice, since it is staged.
    Sent,
    Outer,
    Inner,
}

const ACCOUNTS: [Account; 3] = [Account::Sent, Account::Outer, Account::Inner];

/// `bytes` for each unit, or for each of its edges, or for each distinct row that a table names for those.
struct Term {
    account: Account,
    starts: Option<Words>,
    /// With the number of rows that it can name.
    table: Option<(Words, usize)>,
    bytes: u64,
    /// Its largest part that is a buffer of its own.
    widest: u64,
}

impl Term {
    fn entries(&self, units: Range<usize>) -> Range<usize> {
        self.starts.as_ref().map_or(units.clone(), |starts| starts[units.start] as usize..starts[units.end] as usize)
    }

    fn most(&self, units: Range<usize>) -> u64 {
        self.entries(units).len().min(self.table.as_ref().map_or(usize::MAX, |table| table.1)) as u64
    }
}

/// What every block is sent.
#[derive(Default)]
struct FixedBytes {
    total: u64,
    largest: u64,
}

#[derive(Default)]
pub struct Demand {
    terms: Vec<Term>,
    fixed: FixedBytes,
    /// The bytes of one matrix of weights, where a block reads or writes one for each of its relations.
    matrix: u64,
    /// The number of parts that a block is sent in, each of which is aligned.
    parts: u64,
    degree: usize,
    pub scratch_per_edge: u64,
}

fn is_same(a: Option<&Words>, b: Option<&Words>) -> bool {
    a.map(Arc::as_ptr) == b.map(Arc::as_ptr)
}

impl Demand {
    fn add(&mut self, account: Account, starts: Option<&Words>, table: Option<(&Words, usize)>, bytes: u64) {
        self.parts += u64::from(account == Account::Sent);
        let is_it = |term: &&mut Term| {
            let own_table = term.table.as_ref().map(|table| &table.0);
            term.account == account
                && is_same(term.starts.as_ref(), starts)
                && is_same(own_table, table.map(|table| table.0))
        };
        if let Some(term) = self.terms.iter_mut().find(is_it) {
            (term.bytes, term.widest) = (term.bytes + bytes, term.widest.max(bytes));
            return;
        }
        let (starts, table) = (starts.cloned(), table.map(|(table, rows)| (table.clone(), rows)));
        self.terms.push(Term { account, starts, table, bytes, widest: bytes });
    }

    pub fn of(bound: &Bound, row_bytes: &[u64], frame: &Frame, stored: &[Value]) -> Self {
        let (mut demand, mut counted) = (Self::default(), Vec::new());
        for &(value, level) in &frame.members {
            let (node, own) = (&bound.program[value], frame.starts(level));
            let (domain, csr) = (node.op.domain(), bound.csr(value).ok());
            let edges = csr
                .filter(|_| matches!(domain, IterationDomain::Targets | IterationDomain::Matrices))
                .map(|csr| csr.offsets())
                .or(own);
            let account = if level == Level::Outer { Account::Outer } else { Account::Inner };
            for _ in 0..1 + usize::from(stored.contains(&value)) {
                demand.add(account, own, None, row_bytes[value.0]);
            }
            demand.add_tables(bound, value, edges, row_bytes[value.0]);
            for (operand, access) in bound.program.accesses(node) {
                let (mut bytes, mut rows) = (row_bytes[operand.0], bound.rows(operand));
                let (starts, table) = match (access, csr) {
                    (Access::Edges, _) => (edges, None),
                    (Access::Sources, Some(csr)) => (edges, Some(csr.indices())),
                    (Access::Table(term), _) => (edges, bound.table(value, term)),
                    (Access::Targets | Access::Matrices, Some(csr)) => (edges, Some(csr.targets())),
                    _ => (own, bound.gathered(value)),
                };
                let read = (operand, access == Access::Whole, starts.map(Arc::as_ptr), table.map(Arc::as_ptr));
                if frame.level_of(operand).is_some() || counted.contains(&read) {
                    continue;
                }
                counted.push(read);
                if access == Access::Whole {
                    let is_factor = matches!(node.op, Op::MatMul(_, weights) if weights == operand);
                    bytes *= if is_factor { rows.next_multiple_of(4) } else { rows } as u64;
                    demand.fixed =
                        FixedBytes { total: demand.fixed.total + bytes, largest: demand.fixed.largest.max(bytes) };
                    demand.parts += 1;
                    continue;
                }
                if access == Access::Matrices {
                    let depth = bound.program.matrix_height(node);
                    (bytes, rows) = (bytes * depth as u64, rows / depth);
                    demand.matrix = bytes;
                }
                let known = table.filter(|table| bound.search_filling(table).is_none());
                demand.add(Account::Sent, starts, known.map(|table| (table, rows)), bytes);
            }
        }
        demand
    }

    /// The indices, schedules and partial results of its kernels.
    fn add_tables(&mut self, bound: &Bound, value: Value, edges: Option<&Words>, row_bytes: u64) {
        let op = &bound.program[value].op;
        self.parts += 2;
        let tables = if let Op::Formula(formula) = op { formula.tables().len() } else { bound.moves(value).len() };
        (0..tables).for_each(|_| self.add(Account::Sent, edges, None, 4));
        if let Op::Arrange(Arrangement(order), _) = op {
            let tables = [order.offsets(), order.indices()].map(|table| 4 * table.len() as u64);
            tables.into_iter().for_each(|bytes| self.add(Account::Sent, None, None, bytes));
            self.matrix = tables.into_iter().fold(bound.rows(value) as u64 * row_bytes, u64::max);
        }
        let Ok(csr) = bound.csr(value) else { return };
        let degree = csr.stats().max_degree;
        match op.domain() {
            IterationDomain::Rows | IterationDomain::Whole => {}
            IterationDomain::Edges => {
                self.add(Account::Sent, edges, None, if matches!(op, Op::Sddmm { .. }) { 8 } else { 20 })
            }
            IterationDomain::Clouds => {
                self.add(Account::Sent, edges, None, 16);
                self.add(Account::Inner, None, None, 64);
                // Its neighbours on the device and on their way back, and their distances.
                (0..3).for_each(|_| self.add(Account::Inner, edges, None, 4 * u64::from(degree).next_multiple_of(4)));
            }
            domain @ (IterationDomain::Targets | IterationDomain::EdgesByTarget | IterationDomain::Matrices) => {
                let mut row_bytes = row_bytes;
                if domain == IterationDomain::Matrices {
                    row_bytes *= bound.program.matrix_height(&bound.program[value]) as u64;
                    self.matrix = row_bytes;
                }
                self.degree = self.degree.max(if op.graph().is_some_and(|graph| graph.search().is_none()) {
                    degree as usize
                } else {
                    0
                });
                self.add(Account::Sent, None, None, 20);
                self.add(Account::Sent, edges, None, 6);
                if degree > SHORTEST_PIECE {
                    let slot = row_bytes.max(16)
                        * if matches!(op, Op::Attention { .. } | Op::EdgeSoftmax { .. }) { 4 } else { 1 };
                    self.scratch_per_edge += slot.div_ceil(64);
                    self.add(Account::Inner, edges, None, slot.div_ceil(64));
                }
            }
        }
    }

    /// The most bytes that these units take in an account.
    fn bytes(&self, account: Account, units: Range<usize>, count: impl Fn(&Term, Range<usize>) -> u64) -> u64 {
        let terms = self.terms.iter().filter(|term| term.account == account);
        terms.map(|term| term.bytes * count(term, units.clone())).sum::<u64>() << u8::from(account == Account::Sent)
    }

    fn misfit(&self, budget: u64, needed: u64, weights: u64) -> Misfit {
        let weights = Some(self.fixed.largest.max(self.matrix)).filter(|_| 3 * weights > needed);
        Misfit { value: Value(0), share: budget as f64 / needed as f64, weights, degree: self.degree }
    }

    /// Each account's bound, which admits the largest unit. `wants_spare` refuses blocks that would hold little else.
    fn bounds(&self, units: usize, budget: TileBudget, wants_spare: bool) -> Result<[u64; 3], Misfit> {
        let largest =
            |bytes: &dyn Fn(Range<usize>) -> u64| (0..units).map(|unit| bytes(unit..unit + 1)).max().unwrap_or(0);
        let widest = self.terms.iter().map(|term| term.widest * largest(&|unit| term.most(unit)));
        let widest = widest.max().unwrap_or(0).max(self.fixed.largest);
        let weights = self.fixed.largest.max(self.matrix);
        if weights > budget.binding {
            return Err(self.misfit(budget.binding, weights, weights));
        } else if widest > budget.binding {
            return Err(self.misfit(budget.binding, widest, 0));
        }
        let Some(total) = budget.streamed else { return Ok([u64::MAX; 3]) };
        let fixed = 2 * (self.fixed.total + self.parts * budget.alignment);
        let floors = ACCOUNTS.map(|account| largest(&|unit| self.bytes(account, unit, Term::most)));
        let least = fixed + floors.iter().sum::<u64>();
        let allowed = match () {
            () if wants_spare => total / 2,
            () if self.degree > 2 * SHORTEST_PIECE as usize => total / 4 * 3,
            () => total,
        };
        if least > allowed {
            return Err(self.misfit(allowed, least, 2 * (self.fixed.total + self.matrix)));
        }
        // Blocks may share most of what they are sent, so the other accounts get a fair part whatever this says.
        let wants = ACCOUNTS
            .map(|account| self.bytes(account, 0..units, |term, units| term.entries(units).len() as u64) as f64);
        let (all, spare) = (wants.iter().sum::<f64>().max(1.0), (total - least) as f64);
        let shares = wants.map(|want| (want / all).max((want / spare.max(1.0)).min(0.2)));
        let scale = spare / shares.iter().sum::<f64>().max(1.0);
        Ok(std::array::from_fn(|at| floors[at] + (shares[at] * scale) as u64))
    }

    pub fn cut(&self, units: usize, budget: TileBudget, wants_spare: bool) -> Result<Vec<Range<usize>>, Misfit> {
        let bounds = self.bounds(units, budget, wants_spare)?;
        let mut counts: Vec<_> = self.terms.iter().map(TermCount::new).collect();
        let (mut blocks, mut start, mut unit) = (Vec::new(), 0, 0);
        while unit < units {
            let (mut taken, mut is_bindable) = ([0; 3], true);
            for TermCount { term, count, .. } in counts.iter_mut().map(|own| own.add(unit, start)) {
                taken[term.account as usize] += (term.bytes * count) << u8::from(term.account == Account::Sent);
                is_bindable &= term.widest * count <= budget.binding;
            }
            if unit == start || is_bindable && taken.iter().zip(bounds).all(|(&taken, bound)| taken <= bound) {
                unit += 1;
                continue;
            }
            blocks.push(std::mem::replace(&mut start, unit)..unit);
            counts.iter_mut().for_each(|own| own.count = 0);
            if blocks.len() >= MOST_BLOCKS {
                return Err(Misfit { value: Value(0), share: unit as f64 / units as f64, weights: None, degree: 0 });
            }
        }
        blocks.push(start..units);
        Ok(blocks)
    }
}

/// What a term counts in the block so far.
struct TermCount<'a> {
    term: &'a Term,
    count: u64,
    /// For each row that its table can name, one more than the start of the last block that did.
    marks: Vec<u32>,
}

impl<'a> TermCount<'a> {
    fn new(term: &'a Term) -> Self {
        Self { term, count: 0, marks: vec![0; term.table.as_ref().map_or(0, |table| table.1)] }
    }

    fn add(&mut self, unit: usize, start: usize) -> &Self {
        let (entries, mark) = (self.term.entries(unit..unit + 1), start as u32 + 1);
        let is_new = |row: &&u32| std::mem::replace(&mut self.marks[**row as usize], mark) != mark;
        self.count += match &self.term.table {
            Some((table, _)) => table[entries].iter().filter(is_new).count(),
            None => entries.len(),
        } as u64;
        self
    }
}
