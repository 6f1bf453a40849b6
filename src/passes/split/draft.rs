//! The members' programs while they are written, and the order that their operations end up in.

use std::ops::Range;
use std::sync::Arc;

use super::exchange::{Cargo, Exchange, Parcel, Shipment};
use crate::error::Result;
use crate::graph::{Picks, Words};
use crate::ir::{Node, Op, Residence, Slot, Value};
use crate::matrix::Matrix;
use crate::passes::assemble::{Assembly, Derived};
use crate::passes::bind::{Attached, Bound, Move};

/// Every member works in this order, in which nothing comes before what it waits for. So none waits for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// In a pipeline, the sweep and the micro-batch.
    pub wave: (u32, u32),
    pub operation: usize,
}

/// Some rows of a value, on one member.
#[derive(Clone, Copy)]
pub struct Local {
    pub member: usize,
    pub rows: usize,
    pub turn: Turn,
    origin: Value,
    entry: Value,
}

struct Entry {
    origin: Value,
    node: Node,
    attached: Attached,
    /// Without one it waits until it is read, which gives a message the longest time to travel.
    turn: Option<Turn>,
}

#[derive(Default)]
struct Draft {
    entries: Vec<Entry>,
    exchanges: Vec<Exchange>,
}

/// One member's program. It has no outputs but what it sends.
pub struct Share {
    pub derived: Derived,
    pub exchanges: Vec<Exchange>,
}

pub struct Drafts<'a> {
    whole: &'a Bound,
    /// None for a member that another process builds.
    drafts: Vec<Option<Draft>>,
}

pub fn latest<'a>(locals: impl IntoIterator<Item = &'a Local>) -> Turn {
    locals.into_iter().fold(Turn::default(), |most, Local { turn, .. }| Turn {
        wave: most.wave.max(turn.wave),
        operation: most.operation.max(turn.operation),
    })
}

impl<'a> Drafts<'a> {
    pub fn new(whole: &'a Bound, built: &[bool]) -> Self {
        Self { whole, drafts: built.iter().map(|is_built| is_built.then(Draft::default)).collect() }
    }

    pub fn is_built(&self, member: usize) -> bool {
        self.drafts[member].is_some()
    }

    fn push(&mut self, member: usize, entry: Entry, turn: Turn) -> Local {
        let (origin, rows, mut place) = (entry.origin, entry.attached.rows, 0);
        if let Some(draft) = &mut self.drafts[member] {
            place = draft.entries.len();
            draft.entries.push(entry);
        }
        Local { member, rows, turn, origin, entry: Value(place) }
    }

    fn stand_in(&self, origin: Value, op: Op, attached: Attached) -> Entry {
        let Node { rows, width, layer, .. } = &self.whole.program[origin];
        let node = Node { op, epilogue: None, rows: rows.clone(), width: *width, layer: layer.clone() };
        Entry { origin, node, attached, turn: None }
    }

    fn number(&mut self, member: usize, exchange: Exchange) -> usize {
        self.drafts[member].as_mut().map_or(0, |draft| {
            draft.exchanges.push(exchange);
            draft.exchanges.len() - 1
        })
    }

    /// `node` in place of the operation of `origin`, on these operands.
    pub fn operation(
        &mut self,
        (member, batch): (usize, u32),
        (origin, mut node): (Value, Node),
        operands: &[Local],
        attached: Attached,
    ) -> Local {
        let (sweep, after) = latest(operands).wave;
        let turn = Turn { wave: (sweep, after.max(batch)), operation: origin.0 };
        node.operands_mut().into_iter().zip(operands).for_each(|(own, operand)| *own = operand.entry);
        self.push(member, Entry { origin, node, attached, turn: Some(turn) }, turn)
    }

    /// The matrix is left out of a program that is only priced.
    pub fn supplied(&mut self, member: usize, origin: Value, rows: usize, leaf: Option<Arc<Matrix>>) -> Local {
        let op = match &self.whole.program[origin].op {
            op @ Op::Constant(_) => op.clone(),
            _ => Op::Supplied(Residence::Uploaded),
        };
        let entry = self.stand_in(origin, op, Attached { leaf, ..Attached::of(rows) });
        self.push(member, entry, Turn::default())
    }

    /// States come before all else, since each exchange among an adapter's dispatches ends a submission.
    pub fn state(&mut self, member: usize, origin: Value, slot: &Slot) -> Local {
        let op = Op::Receive(self.number(member, Exchange::State(slot.clone())));
        let entry = self.stand_in(origin, op, Attached::of(self.whole.rows(origin)));
        self.push(member, Entry { turn: Some(Turn::default()), ..entry }, Turn::default())
    }

    pub fn take(&mut self, member: usize, origin: Value, mut parts: Vec<(Local, Move)>) -> Local {
        let turn = latest(parts.iter().map(|(part, _)| part));
        parts.retain(|(_, part)| part.to.len() > 0);
        if let [(only, Move { from, to })] = &parts[..]
            && [from, to] == [&Picks::Run(0..only.rows); 2]
        {
            return Local { turn, ..*only };
        }
        let rows = parts.iter().map(|(_, part)| part.to.len()).sum();
        let (parts, moves) = parts.into_iter().map(|(part, moved)| (part.entry, moved)).unzip();
        let entry = self.stand_in(origin, Op::Take(parts), Attached { moves, ..Attached::of(rows) });
        self.push(member, entry, turn)
    }

    pub fn pick(&mut self, from: Local, rows: Picks) -> Local {
        let entry = self.drafts[from.member].as_ref().map(|draft| &draft.entries[from.entry.0]);
        match (entry.filter(|entry| entry.node.op.is_leaf()), rows) {
            (_, rows) if rows == Picks::Run(0..from.rows) => from,
            (Some(entry), Picks::Run(run)) => {
                let view = entry.attached.leaf.as_ref().map(|leaf| Arc::new(Matrix::view(leaf, run.clone())));
                self.supplied(from.member, from.origin, run.len(), view)
            }
            (_, rows) => {
                let to = Picks::Run(0..rows.len());
                self.take(from.member, from.origin, vec![(from, Move { from: rows, to })])
            }
        }
    }

    /// With `packs` one kernel gathers the rows for all peers, and only those leave the device.
    pub fn send(
        &mut self,
        mut from: Local,
        (cargo, counts): (Cargo, Option<Words>),
        mut parcels: Vec<Parcel>,
        packs: bool,
    ) {
        if packs && self.is_built(from.member) {
            from = self.pick(from, Picks::chain(parcels.iter().map(|parcel| &parcel.rows)));
            stack(parcels.iter_mut().map(|parcel| &mut parcel.rows));
        }
        let shipment = Shipment { cargo, width: self.whole.program[from.origin].width, parcels, counts };
        let op = Op::Send(self.number(from.member, Exchange::Send(shipment)), from.entry);
        let entry = self.stand_in(from.origin, op, Attached::of(0));
        self.push(from.member, Entry { turn: Some(from.turn), ..entry }, from.turn);
    }

    pub fn receive(&mut self, member: usize, origin: Value, cargo: Cargo, parcels: Vec<Parcel>, turn: Turn) -> Local {
        let end = |parcel: &Parcel| if let Picks::Run(run) = &parcel.rows { run.end } else { 0 };
        let rows = parcels.iter().map(end).max().unwrap_or(0);
        let shipment = Shipment { cargo, width: self.whole.program[origin].width, parcels, counts: None };
        let op = Op::Receive(self.number(member, Exchange::Receive(shipment)));
        let entry = self.stand_in(origin, op, Attached::of(rows));
        self.push(member, entry, turn)
    }

    /// None for a member that is not built here, or that has nothing to do.
    pub fn finish(self) -> Result<Vec<Option<Share>>> {
        let finish = |draft: Option<Draft>| draft.map_or(Ok(None), |draft| draft.finish(self.whole));
        self.drafts.into_iter().map(finish).collect()
    }
}

/// Replaces each by the run that it has when all lie one below the other.
pub fn stack<'a>(all: impl Iterator<Item = &'a mut Picks>) -> Range<usize> {
    0..all.fold(0, |above, rows| {
        *rows = Picks::Run(above..above + rows.len());
        above + rows.len()
    })
}

impl Draft {
    fn finish(self, whole: &Bound) -> Result<Option<Share>> {
        let timed = self.entries.iter().enumerate().filter_map(|(place, entry)| Some((entry.turn?, place)));
        let mut timed: Vec<_> = timed.collect();
        timed.sort_unstable();
        let (mut assembly, mut values) = (Assembly::new(whole), vec![None; self.entries.len()]);
        timed.iter().for_each(|&(_, place)| _ = self.emit(place, &mut assembly, &mut values));
        let mut sends = timed.iter().filter(|(_, place)| matches!(self.entries[*place].node.op, Op::Send(..)));
        let Some(last) = sends.next_back().and_then(|&(_, place)| values[place]) else { return Ok(None) };
        Ok(Some(Share { derived: assembly.finish(vec![last])?, exchanges: self.exchanges }))
    }

    fn emit(&self, place: usize, assembly: &mut Assembly, values: &mut [Option<Value>]) -> Value {
        if let Some(value) = values[place] {
            return value;
        }
        let Entry { origin, node, attached, .. } = &self.entries[place];
        let mut node = node.clone();
        node.operands_mut().into_iter().for_each(|operand| *operand = self.emit(operand.0, assembly, values));
        *values[place].insert(assembly.push(*origin, node, attached.clone()))
    }
}
