//! An operation on each shard's rows. Those that read nothing of other shards run while the halo travels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::distribution::{Distribution, Halo};
use super::movement::Want;
use super::programs::Local;
use super::{MessageKind, Role, Splitter};
use crate::error::{Result, error};
use crate::graph::{Csr, Picks, Words};
use crate::ir::{Access, IterationDomain, Node, Op, Rows, Value};
use crate::passes::bind::{Attached, Move};

/// A table by its address, the rows that its entries are for, the rows that they name, and a placement.
type Route = (usize, Rows, Rows, usize);
/// A shard, with the start and the end of some of its rows or edges.
type Span = [usize; 3];

/// Lets operations on the same edges share their tables and their halos.
#[derive(Default)]
pub struct Known {
    halos: BTreeMap<Route, Rc<Halo>>,
    extended: BTreeMap<(Route, Value, bool), Vec<Local>>,
    tables: BTreeMap<(Route, Span), Words>,
    offsets: BTreeMap<(Rows, usize, usize), Rc<[u32]>>,
    /// By the rows that are its edges, the placement, and the address and range of its sources.
    graphs: BTreeMap<(Rows, usize, Span, [usize; 2]), Arc<Csr>>,
}

/// An operand on each shard.
enum Operand<'a> {
    Whole(Vec<Local>),
    /// With a row for each of the shard's targets, or for each of its edges.
    ByTarget(Vec<Local>),
    ByEdge(Vec<Local>),
    Routed(Box<Routed<'a>>),
}

struct Routed<'a> {
    value: Value,
    route: Route,
    table: &'a Words,
    term: Option<usize>,
    locals: Vec<Local>,
    /// Unless the operand is whole.
    halo: Option<Rc<Halo>>,
}

/// One operation's edges, or its rows if it walks no graph.
struct Walk<'a> {
    value: Value,
    node: Node,
    placement: usize,
    edges: Rows,
    entries: Rc<Distribution>,
    operands: Vec<Operand<'a>>,
}

impl<'a> Splitter<'a> {
    /// `node` is the value's own, but perhaps without its epilogue.
    pub(super) fn operate(&mut self, value: Value, node: Node, placement: usize) -> Result<Vec<Local>> {
        let edges = node.op.graph().map_or_else(|| node.rows.clone(), |graph| graph.edges());
        let entries = self.distribution(placement, &edges)?.ok_or_else(|| error!(Internal, "{value} has no shards"))?;
        let mut walk = Walk { value, node, placement, edges, entries, operands: Vec::new() };
        for (operand, access) in self.whole.program.accesses(&walk.node) {
            let operand = self.operand(&walk, operand, access)?;
            walk.operands.push(operand);
        }
        (0..walk.entries.lists.len()).map(|shard| self.on_shard(&walk, shard)).collect()
    }

    fn operand(&mut self, walk: &Walk, value: Value, access: Access) -> Result<Operand<'a>> {
        let (placement, whole) = (walk.placement, self.whole);
        let distribution = self.distribution(placement, &whole.program[value].rows)?;
        let (table, term) = match access {
            Access::Sources => (Some(whole.csr(walk.value)?.indices()), None),
            Access::Table(term) => (whole.table(walk.value, term), Some(term)),
            Access::Edges => return self.parts(value, placement).map(Operand::ByEdge),
            Access::Own | Access::Targets | Access::Part(_) if distribution.is_some() => {
                return self.parts(value, placement).map(Operand::ByTarget);
            }
            Access::Own | Access::Targets | Access::Part(_) | Access::Matrices | Access::Whole => {
                return self.wholes(value, self.ranks(placement)).map(Operand::Whole);
            }
        };
        let table = table.ok_or_else(|| error!(Internal, "{} has no table", walk.value))?;
        let route = (Arc::as_ptr(table).addr(), walk.edges.clone(), whole.program[value].rows.clone(), placement);
        let Some(distribution) = distribution else {
            let locals = self.wholes(value, self.ranks(placement))?;
            return Ok(Operand::Routed(Routed { value, route, table, term, locals, halo: None }.into()));
        };
        let (ranks, programs) = (self.ranks(placement), &self.programs);
        let find = || Halo::new(table, &walk.entries, &distribution, |shard| programs.is_built(ranks[shard])).into();
        let halo = self.walks.halos.entry(route.clone()).or_insert_with(find).clone();
        let key = (route.clone(), value, self.is_tolerant(&walk.node.op));
        if !self.walks.extended.contains_key(&key) {
            let locals = self.extend(value, placement, &distribution, &halo, key.2)?;
            self.walks.extended.insert(key.clone(), locals);
        }
        let locals = self.walks.extended[&key].clone();
        Ok(Operand::Routed(Routed { value, route, table, term, locals, halo: Some(halo) }.into()))
    }

    /// Whether an error in what it reads stays a small one. MaxK's columns are whole numbers, and gradients
    /// find the largest message, and dropout's keys, by their exact values.
    fn is_tolerant(&self, op: &Op) -> bool {
        match op {
            Op::Spmm { reduce, .. } if reduce.is_linear() => true,
            Op::MaxkSpmm { .. } | Op::MaxkGather { .. } => false,
            _ => !self.settings.is_training,
        }
    }

    /// Each shard's own rows, and then its halo.
    fn extend(
        &mut self,
        value: Value,
        placement: usize,
        distribution: &Distribution,
        halo: &Halo,
        is_tolerant: bool,
    ) -> Result<Vec<Local>> {
        let shards = self.ranks(placement).iter().zip(&distribution.lists).zip(&halo.remote);
        if !matches!(self.roles[value.0], Role::Rows(_)) {
            let at_hand = |((&rank, own), remote)| self.at_hand(value, rank, Picks::chain([own, remote]));
            return shards.map(at_hand).collect();
        }
        let wants = shards.map(|((&rank, own), remote)| Want { rank, rows: remote.clone(), first: own.len() });
        let fetched = self.fetch(value, placement, &wants.collect::<Vec<_>>(), MessageKind::Halo { is_tolerant })?;
        let own = self.parts(value, placement)?;
        let join = |(own, remote): (Local, Vec<_>)| {
            let stays = Move { from: Picks::Run(0..own.rows), to: Picks::Run(0..own.rows) };
            self.programs.take(own.rank, value, [(own, stays)].into_iter().chain(remote).collect())
        };
        Ok(own.into_iter().zip(fetched).map(join).collect())
    }

    /// Where the edges of each of a shard's targets start among its own. Targets of no shard are every shard's.
    fn offsets(&mut self, value: Value, placement: usize, shard: usize) -> Result<Rc<[u32]>> {
        let graph = self.whole.program[value].op.graph().ok_or_else(|| error!(Internal, "{value} has no graph"))?;
        let (csr, key) = (self.whole.csr(value)?, (graph.edges(), placement, shard));
        if let Some(known) = self.walks.offsets.get(&key) {
            return Ok(known.clone());
        }
        let mut counts = Vec::new();
        match (self.distribution(placement, &graph.targets())?, self.distribution(placement, &key.0)?) {
            (Some(targets), _) => counts.extend(targets.lists[shard].iter().map(|row| csr.span(row).len() as u32)),
            (None, edges) => {
                counts.resize(csr.rows(), 0);
                let own = edges.iter().flat_map(|edges| edges.lists[shard].iter());
                own.for_each(|edge| counts[csr.targets()[edge] as usize] += 1);
            }
        }
        let ends = counts.into_iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        Ok(self.walks.offsets.entry(key).or_insert([0].into_iter().chain(ends).collect()).clone())
    }

    pub(super) fn edge_counts(&mut self, value: Value, placement: usize, shard: usize) -> Result<Words> {
        Ok(Arc::new(self.offsets(value, placement, shard)?.windows(2).map(|ends| ends[1] - ends[0]).collect()))
    }

    fn on_shard(&mut self, walk: &Walk, shard: usize) -> Result<Local> {
        let (rank, domain) = (self.ranks(walk.placement)[shard], walk.node.op.domain());
        let targets = match domain {
            IterationDomain::Rows => walk.entries.lists[shard].len(),
            _ => self.offsets(walk.value, walk.placement, shard)?.len() - 1,
        };
        let is_splittable = domain == IterationDomain::Targets && matches!(self.roles[walk.value.0], Role::Rows(_));
        let interior = if is_splittable && self.programs.is_built(rank) { self.interior(walk, shard)? } else { 0 };
        if interior == 0 {
            return self.on_span(walk, shard, 0..targets, false);
        }
        let mut part = |rows: Range<usize>, is_interior| {
            let moved = Move { from: Picks::Run(0..rows.len()), to: Picks::Run(rows.clone()) };
            self.on_span(walk, shard, rows, is_interior).map(|local| (local, moved))
        };
        let parts = vec![part(0..interior, true)?, part(interior..targets, false)?];
        Ok(self.programs.take(rank, walk.value, parts))
    }

    /// The shard's first targets that read only its own rows, or none if it waits for no other rank.
    fn interior(&mut self, walk: &Walk, shard: usize) -> Result<usize> {
        let (mut first_remote, mut waits) = (usize::MAX, false);
        for operand in &walk.operands {
            let Operand::Routed(routed) = operand else { continue };
            let Some(halo) = routed.halo.as_ref().filter(|halo| halo.remote[shard].len() > 0) else { continue };
            let own = routed.locals[shard].rows - halo.remote[shard].len();
            first_remote = first_remote.min(halo.tables[shard].iter().take_while(|&&row| (row as usize) < own).count());
            waits |= matches!(self.roles[routed.value.0], Role::Rows(_)) && !self.settings.plan.is_pipeline;
        }
        let offsets = self.offsets(walk.value, walk.placement, shard)?;
        Ok(if waits { offsets.partition_point(|&start| start as usize <= first_remote) - 1 } else { 0 })
    }

    fn on_span(&mut self, walk: &Walk, shard: usize, targets: Range<usize>, is_interior: bool) -> Result<Local> {
        let (rank, domain) = (self.ranks(walk.placement)[shard], walk.node.op.domain());
        let offsets =
            (domain != IterationDomain::Rows).then(|| self.offsets(walk.value, walk.placement, shard)).transpose()?;
        let edges = offsets.as_ref().map_or(targets.clone(), |at| at[targets.start] as usize..at[targets.end] as usize);
        let mut attached = Attached::of(match (domain, self.roles[walk.value.0]) {
            (_, Role::Partial(..)) => self.whole.rows(walk.value),
            (IterationDomain::Targets, _) => targets.len(),
            _ => edges.len(),
        });
        let (mut operands, mut sources, is_built) = (Vec::new(), None, self.programs.is_built(rank));
        for operand in &walk.operands {
            operands.push(match operand {
                Operand::Whole(locals) => locals[shard],
                Operand::ByTarget(locals) if domain != IterationDomain::Targets => locals[shard],
                Operand::ByTarget(locals) => self.programs.pick(locals[shard], Picks::Run(targets.clone())),
                Operand::ByEdge(locals) => self.programs.pick(locals[shard], Picks::Run(edges.clone())),
                Operand::Routed(routed) if !is_built => routed.locals[shard],
                Operand::Routed(routed) => {
                    let local = match routed.halo {
                        Some(_) if is_interior => self.parts(routed.value, walk.placement)?[shard],
                        _ => routed.locals[shard],
                    };
                    let table = self.table(walk, routed, [shard, edges.start, edges.end]);
                    if self.whole.csr(walk.value).is_ok_and(|csr| Arc::ptr_eq(csr.indices(), routed.table)) {
                        sources = Some((local.rows, table.clone()));
                    }
                    if let Some(term) = routed.term {
                        attached.tables.resize(term, None);
                        attached.tables.push(Some(table));
                    }
                    local
                }
            });
        }
        if let Some(offsets) = offsets.filter(|_| is_built) {
            let csr = self.graph(walk, [shard, targets.start, targets.end], &offsets, sources)?;
            if let Op::Formula(formula) = &walk.node.op {
                attached.tables.resize(formula.terms.len(), None);
                let terms = attached.tables.iter_mut().zip(&formula.terms);
                let own = terms.filter(|(_, term)| term.index.iter().any(|index| formula.is_own_target(index)));
                own.for_each(|(table, _)| *table = Some(csr.targets().clone()));
            }
            attached.csr = Some(csr);
        }
        let batch = if self.settings.plan.is_pipeline { shard as u32 } else { 0 };
        Ok(self.programs.operation(rank, batch, walk.value, walk.node.clone(), &operands, attached))
    }

    fn table(&mut self, walk: &Walk, routed: &Routed, span @ [shard, start, end]: Span) -> Words {
        let cut = || match &routed.halo {
            Some(halo) => halo.tables[shard][start..end].to_vec(),
            None => (start..end).map(|edge| routed.table[walk.entries.lists[shard].get(edge)]).collect(),
        };
        self.walks.tables.entry((routed.route.clone(), span)).or_insert_with(|| Arc::new(cut())).clone()
    }

    /// Without `sources` the operation reads none, and all edges come from one.
    fn graph(&mut self, walk: &Walk, span: Span, offsets: &[u32], sources: Option<(usize, Words)>) -> Result<Arc<Csr>> {
        let identity = sources.as_ref().map_or([0, 0], |(columns, table)| [Arc::as_ptr(table).addr(), *columns]);
        let key = (walk.edges.clone(), walk.placement, span, identity);
        if let Some(known) = self.walks.graphs.get(&key) {
            return Ok(known.clone());
        }
        let offsets: Vec<_> = offsets[span[1]..=span[2]].iter().map(|start| start - offsets[span[1]]).collect();
        let (columns, table) = sources.unwrap_or_else(|| (1, Arc::new(vec![0; offsets[offsets.len() - 1] as usize])));
        Ok(self.walks.graphs.entry(key).or_insert(Arc::new(Csr::sharing(columns, offsets, table)?)).clone())
    }
}
