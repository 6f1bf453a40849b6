//! An operation on each seat's rows. Those that read nothing of other seats run while the halo travels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::draft::Local;
use super::holding::{Halo, Holding};
use super::movement::Want;
use super::{Cargo, Role, Splitter};
use crate::error::{Result, error};
use crate::graph::{Csr, Picks, Words};
use crate::ir::{Node, Op, Rows, Value};
use crate::passes::access::{Access, Gait, accesses};
use crate::passes::bind::{Attached, Move};

/// A table by its address, the rows that its entries are for, the rows that they name, and a seating.
type Route = (usize, Rows, Rows, usize);
/// A seat, with the start and the end of some of its rows or edges.
type Span = [usize; 3];

/// Lets operations on the same edges share their tables and their halos.
#[derive(Default)]
pub struct Known {
    halos: BTreeMap<Route, Rc<Halo>>,
    extended: BTreeMap<(Route, Value, bool), Vec<Local>>,
    tables: BTreeMap<(Route, Span), Words>,
    offsets: BTreeMap<(Rows, usize, usize), Rc<[u32]>>,
    /// By the rows that are its edges, the seating, and the address and range of its sources.
    graphs: BTreeMap<(Rows, usize, Span, [usize; 2]), Arc<Csr>>,
}

/// An operand on each seat.
enum Operand<'a> {
    Whole(Vec<Local>),
    /// With a row for each of the seat's targets, or for each of its edges.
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
    seating: usize,
    edges: Rows,
    entries: Rc<Holding>,
    operands: Vec<Operand<'a>>,
}

impl<'a> Splitter<'a> {
    /// `node` is the value's own, but perhaps without its epilogue.
    pub(super) fn operate(&mut self, value: Value, node: Node, seating: usize) -> Result<Vec<Local>> {
        let edges = node.op.graph().map_or_else(|| node.rows.clone(), |graph| graph.edges());
        let entries = self.holding(seating, &edges)?.ok_or_else(|| error!(Internal, "{value} has no seats"))?;
        let mut walk = Walk { value, node, seating, edges, entries, operands: Vec::new() };
        for (operand, access) in accesses(&self.whole.program, &walk.node) {
            let operand = self.operand(&walk, operand, access)?;
            walk.operands.push(operand);
        }
        (0..walk.entries.lists.len()).map(|seat| self.on_seat(&walk, seat)).collect()
    }

    fn operand(&mut self, walk: &Walk, value: Value, access: Access) -> Result<Operand<'a>> {
        let (seating, whole) = (walk.seating, self.whole);
        let holding = self.holding(seating, &whole.program[value].rows)?;
        let (table, term) = match access {
            Access::Sources => (Some(whole.csr(walk.value)?.indices()), None),
            Access::Table(term) => (whole.table(walk.value, term), Some(term)),
            Access::Edges => return self.parts(value, seating).map(Operand::ByEdge),
            Access::Own | Access::Targets | Access::Part(_) if holding.is_some() => {
                return self.parts(value, seating).map(Operand::ByTarget);
            }
            _ => return self.wholes(value, self.members(seating)).map(Operand::Whole),
        };
        let table = table.ok_or_else(|| error!(Internal, "{} has no table", walk.value))?;
        let route = (Arc::as_ptr(table).addr(), walk.edges.clone(), whole.program[value].rows.clone(), seating);
        let Some(holding) = holding else {
            let locals = self.wholes(value, self.members(seating))?;
            return Ok(Operand::Routed(Routed { value, route, table, term, locals, halo: None }.into()));
        };
        let (members, drafts) = (self.members(seating), &self.drafts);
        let find = || Halo::new(table, &walk.entries, &holding, |seat| drafts.is_built(members[seat])).into();
        let halo = self.walks.halos.entry(route.clone()).or_insert_with(find).clone();
        let key = (route.clone(), value, self.is_tolerant(&walk.node.op));
        if !self.walks.extended.contains_key(&key) {
            let locals = self.extend(value, (seating, &holding), &halo, key.2)?;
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
            Op::KeptSpmm { .. } | Op::KeptGather { .. } => false,
            _ => !self.settings.is_training,
        }
    }

    /// Each seat's own rows, and then its halo.
    fn extend(
        &mut self,
        value: Value,
        (seating, holding): (usize, &Holding),
        halo: &Halo,
        is_tolerant: bool,
    ) -> Result<Vec<Local>> {
        let seats = self.members(seating).iter().zip(&holding.lists).zip(&halo.remote);
        if !matches!(self.roles[value.0], Role::Rows(_)) {
            let at_hand = |((&member, own), remote)| self.at_hand(value, member, Picks::chain([own, remote]));
            return seats.map(at_hand).collect();
        }
        let wants = seats.map(|((&member, own), remote)| Want { member, rows: remote.clone(), first: own.len() });
        let fetched = self.fetch(value, seating, &wants.collect::<Vec<_>>(), Cargo::Halo { is_tolerant })?;
        let own = self.parts(value, seating)?;
        let join = |(own, remote): (Local, Vec<_>)| {
            let stays = Move { from: Picks::Run(0..own.rows), to: Picks::Run(0..own.rows) };
            self.drafts.take(own.member, value, [(own, stays)].into_iter().chain(remote).collect())
        };
        Ok(own.into_iter().zip(fetched).map(join).collect())
    }

    /// Where the edges of each of a seat's targets start among its own. Targets of no seat are every seat's.
    fn offsets(&mut self, value: Value, seating: usize, seat: usize) -> Result<Rc<[u32]>> {
        let graph = self.whole.program[value].op.graph().ok_or_else(|| error!(Internal, "{value} has no graph"))?;
        let (csr, key) = (self.whole.csr(value)?, (graph.edges(), seating, seat));
        if let Some(known) = self.walks.offsets.get(&key) {
            return Ok(known.clone());
        }
        let mut counts = Vec::new();
        match (self.holding(seating, &graph.targets())?, self.holding(seating, &key.0)?) {
            (Some(targets), _) => counts.extend(targets.lists[seat].iter().map(|row| csr.span(row).len() as u32)),
            (None, edges) => {
                counts.resize(csr.rows(), 0);
                let own = edges.iter().flat_map(|edges| edges.lists[seat].iter());
                own.for_each(|edge| counts[csr.targets()[edge] as usize] += 1);
            }
        }
        let ends = counts.into_iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        Ok(self.walks.offsets.entry(key).or_insert([0].into_iter().chain(ends).collect()).clone())
    }

    pub(super) fn edge_counts(&mut self, value: Value, seating: usize, seat: usize) -> Result<Words> {
        Ok(Arc::new(self.offsets(value, seating, seat)?.windows(2).map(|ends| ends[1] - ends[0]).collect()))
    }

    fn on_seat(&mut self, walk: &Walk, seat: usize) -> Result<Local> {
        let (member, gait) = (self.members(walk.seating)[seat], Gait::of(&walk.node.op));
        let targets = match gait {
            Gait::Dense => walk.entries.lists[seat].len(),
            _ => self.offsets(walk.value, walk.seating, seat)?.len() - 1,
        };
        let is_splittable = gait == Gait::Targets && matches!(self.roles[walk.value.0], Role::Rows(_));
        let interior = if is_splittable && self.drafts.is_built(member) { self.interior(walk, seat)? } else { 0 };
        if interior == 0 {
            return self.on_span(walk, seat, 0..targets, false);
        }
        let mut part = |rows: Range<usize>, is_interior| {
            let moved = Move { from: Picks::Run(0..rows.len()), to: Picks::Run(rows.clone()) };
            self.on_span(walk, seat, rows, is_interior).map(|local| (local, moved))
        };
        let parts = vec![part(0..interior, true)?, part(interior..targets, false)?];
        Ok(self.drafts.take(member, walk.value, parts))
    }

    /// The seat's first targets that read only its own rows, or none if it waits for no other member.
    fn interior(&mut self, walk: &Walk, seat: usize) -> Result<usize> {
        let (mut first_remote, mut waits) = (usize::MAX, false);
        for operand in &walk.operands {
            let Operand::Routed(routed) = operand else { continue };
            let Some(halo) = routed.halo.as_ref().filter(|halo| halo.remote[seat].len() > 0) else { continue };
            let own = routed.locals[seat].rows - halo.remote[seat].len();
            first_remote = first_remote.min(halo.tables[seat].iter().take_while(|&&row| (row as usize) < own).count());
            waits |= matches!(self.roles[routed.value.0], Role::Rows(_)) && !self.settings.roster.is_pipeline;
        }
        let offsets = self.offsets(walk.value, walk.seating, seat)?;
        Ok(if waits { offsets.partition_point(|&start| start as usize <= first_remote) - 1 } else { 0 })
    }

    fn on_span(&mut self, walk: &Walk, seat: usize, targets: Range<usize>, is_interior: bool) -> Result<Local> {
        let (member, gait) = (self.members(walk.seating)[seat], Gait::of(&walk.node.op));
        let offsets = (gait != Gait::Dense).then(|| self.offsets(walk.value, walk.seating, seat)).transpose()?;
        let edges = offsets.as_ref().map_or(targets.clone(), |at| at[targets.start] as usize..at[targets.end] as usize);
        let mut attached = Attached::of(match (gait, self.roles[walk.value.0]) {
            (_, Role::Partial(..)) => self.whole.rows(walk.value),
            (Gait::Targets, _) => targets.len(),
            _ => edges.len(),
        });
        let (mut operands, mut sources, is_built) = (Vec::new(), None, self.drafts.is_built(member));
        for operand in &walk.operands {
            operands.push(match operand {
                Operand::Whole(locals) => locals[seat],
                Operand::ByTarget(locals) if gait != Gait::Targets => locals[seat],
                Operand::ByTarget(locals) => self.drafts.pick(locals[seat], Picks::Run(targets.clone())),
                Operand::ByEdge(locals) => self.drafts.pick(locals[seat], Picks::Run(edges.clone())),
                Operand::Routed(routed) if !is_built => routed.locals[seat],
                Operand::Routed(routed) => {
                    let local = match routed.halo {
                        Some(_) if is_interior => self.parts(routed.value, walk.seating)?[seat],
                        _ => routed.locals[seat],
                    };
                    let table = self.table(walk, routed, [seat, edges.start, edges.end]);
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
            let csr = self.graph(walk, [seat, targets.start, targets.end], &offsets, sources)?;
            if let Op::Formula(formula) = &walk.node.op {
                attached.tables.resize(formula.terms.len(), None);
                let terms = attached.tables.iter_mut().zip(&formula.terms);
                let own = terms.filter(|(_, term)| term.index.iter().any(|index| formula.is_own_target(index)));
                own.for_each(|(table, _)| *table = Some(csr.targets().clone()));
            }
            attached.csr = Some(csr);
        }
        let batch = if self.settings.roster.is_pipeline { seat as u32 } else { 0 };
        Ok(self.drafts.operation((member, batch), (walk.value, walk.node.clone()), &operands, attached))
    }

    fn table(&mut self, walk: &Walk, routed: &Routed, span @ [seat, start, end]: Span) -> Words {
        let cut = || match &routed.halo {
            Some(halo) => halo.tables[seat][start..end].to_vec(),
            None => (start..end).map(|edge| routed.table[walk.entries.lists[seat].get(edge)]).collect(),
        };
        self.walks.tables.entry((routed.route.clone(), span)).or_insert_with(|| Arc::new(cut())).clone()
    }

    /// Without `sources` the operation reads none, and all edges come from one.
    fn graph(&mut self, walk: &Walk, span: Span, offsets: &[u32], sources: Option<(usize, Words)>) -> Result<Arc<Csr>> {
        let identity = sources.as_ref().map_or([0, 0], |(columns, table)| [Arc::as_ptr(table).addr(), *columns]);
        let key = (walk.edges.clone(), walk.seating, span, identity);
        if let Some(known) = self.walks.graphs.get(&key) {
            return Ok(known.clone());
        }
        let offsets: Vec<_> = offsets[span[1]..=span[2]].iter().map(|start| start - offsets[span[1]]).collect();
        let (columns, table) = sources.unwrap_or_else(|| (1, Arc::new(vec![0; offsets[offsets.len() - 1] as usize])));
        Ok(self.walks.graphs.entry(key).or_insert(Arc::new(Csr::sharing(columns, offsets, table)?)).clone())
    }
}
