//! The ranks' programs while they are written, and the order that their operations end up in.

use std::ops::Range;
use std::sync::Arc;

use super::exchange::{Exchange, Message, MessageKind, MessageSet};
use crate::error::Result;
use crate::graph::{Picks, Words};
use crate::ir::{Leaf, Node, Op, Residence, Slot, Transfer, Value};
use crate::matrix::Matrix;
use crate::passes::assemble::{Assembly, Derived};
use crate::passes::bind::{Attached, Bound, Move};

/// Every rank works in this order, in which nothing comes before what it waits for. So none waits for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    /// In a pipeline, the sweep and the micro-batch.
    pub wave: (u32, u32),
    pub operation: usize,
}

/// Some rows of a value, on one rank.
#[derive(Clone, Copy)]
pub struct Local {
    pub rank: usize,
    pub rows: usize,
    pub order: Order,
    origin: Value,
    entry: Value,
}

struct Entry {
    origin: Value,
    node: Node,
    attached: Attached,
    /// Without one it waits until it is read, which gives a message the longest time to travel.
    order: Option<Order>,
}

#[derive(Default)]
struct RankProgram {
    entries: Vec<Entry>,
    exchanges: Vec<Exchange>,
}

/// One rank's program. It has no outputs but what it sends.
pub struct Share {
    pub derived: Derived,
    pub exchanges: Vec<Exchange>,
}

pub struct RankPrograms<'a> {
    whole: &'a Bound,
    /// None for a rank that another process builds.
    programs: Vec<Option<RankProgram>>,
}

pub fn latest<'a>(locals: impl IntoIterator<Item = &'a Local>) -> Order {
    locals.into_iter().fold(Order::default(), |most, Local { order, .. }| Order {
        wave: most.wave.max(order.wave),
        operation: most.operation.max(order.operation),
    })
}

impl<'a> RankPrograms<'a> {
    pub fn new(whole: &'a Bound, built: &[bool]) -> Self {
        Self { whole, programs: built.iter().map(|is_built| is_built.then(RankProgram::default)).collect() }
    }

    pub fn is_built(&self, rank: usize) -> bool {
        self.programs[rank].is_some()
    }

    fn push(&mut self, rank: usize, entry: Entry, order: Order) -> Local {
        let (origin, rows, mut place) = (entry.origin, entry.attached.rows, 0);
        if let Some(program) = &mut self.programs[rank] {
            place = program.entries.len();
            program.entries.push(entry);
        }
        Local { rank, rows, order, origin, entry: Value(place) }
    }

    fn stand_in(&self, origin: Value, op: Op, attached: Attached) -> Entry {
        let Node { rows, width, layer, .. } = &self.whole.program[origin];
        let node = Node { op, epilogue: None, rows: rows.clone(), width: *width, layer: layer.clone() };
        Entry { origin, node, attached, order: None }
    }

    fn number(&mut self, rank: usize, exchange: Exchange) -> usize {
        self.programs[rank].as_mut().map_or(0, |program| {
            program.exchanges.push(exchange);
            program.exchanges.len() - 1
        })
    }

    /// `node` in place of the operation of `origin`, on these operands.
    pub fn operation(
        &mut self,
        rank: usize,
        batch: u32,
        origin: Value,
        mut node: Node,
        operands: &[Local],
        attached: Attached,
    ) -> Local {
        let (sweep, after) = latest(operands).wave;
        let order = Order { wave: (sweep, after.max(batch)), operation: origin.0 };
        node.operands_mut().into_iter().zip(operands).for_each(|(own, operand)| *own = operand.entry);
        self.push(rank, Entry { origin, node, attached, order: Some(order) }, order)
    }

    /// The matrix is left out of a program that is only priced.
    pub fn supplied(&mut self, rank: usize, origin: Value, rows: usize, leaf: Option<Arc<Matrix>>) -> Local {
        let op = match &self.whole.program[origin].op {
            op @ Op::Leaf(Leaf::Constant(_)) => op.clone(),
            _ => Op::Leaf(Leaf::Supplied(Residence::Uploaded)),
        };
        let entry = self.stand_in(origin, op, Attached { leaf, ..Attached::of(rows) });
        self.push(rank, entry, Order::default())
    }

    /// States come before all else, since each exchange among an adapter's dispatches ends a submission.
    pub fn state(&mut self, rank: usize, origin: Value, slot: &Slot) -> Local {
        let op = Op::Transfer(Transfer::Receive(self.number(rank, Exchange::State(slot.clone()))));
        let entry = self.stand_in(origin, op, Attached::of(self.whole.rows(origin)));
        self.push(rank, Entry { order: Some(Order::default()), ..entry }, Order::default())
    }

    pub fn take(&mut self, rank: usize, origin: Value, mut parts: Vec<(Local, Move)>) -> Local {
        let order = latest(parts.iter().map(|(part, _)| part));
        parts.retain(|(_, part)| part.to.len() > 0);
        if let [(only, Move { from, to })] = &parts[..]
            && [from, to] == [&Picks::Run(0..only.rows); 2]
        {
            return Local { order, ..*only };
        }
        let rows = parts.iter().map(|(_, part)| part.to.len()).sum();
        let (parts, moves) = parts.into_iter().map(|(part, moved)| (part.entry, moved)).unzip();
        let entry = self.stand_in(origin, Op::Take(parts), Attached { moves, ..Attached::of(rows) });
        self.push(rank, entry, order)
    }

    pub fn pick(&mut self, from: Local, rows: Picks) -> Local {
        let entry = self.programs[from.rank].as_ref().map(|program| &program.entries[from.entry.0]);
        match (entry.filter(|entry| entry.node.op.is_leaf()), rows) {
            (_, rows) if rows == Picks::Run(0..from.rows) => from,
            (Some(entry), Picks::Run(run)) => {
                let view = entry.attached.leaf.as_ref().map(|leaf| Arc::new(Matrix::view(leaf, run.clone())));
                self.supplied(from.rank, from.origin, run.len(), view)
            }
            (_, rows) => {
                let to = Picks::Run(0..rows.len());
                self.take(from.rank, from.origin, vec![(from, Move { from: rows, to })])
            }
        }
    }

    /// With `packs` one kernel gathers the rows for all peers, and only those leave the device.
    pub fn send(
        &mut self,
        mut from: Local,
        kind: MessageKind,
        counts: Option<Words>,
        mut messages: Vec<Message>,
        packs: bool,
    ) {
        if packs && self.is_built(from.rank) {
            from = self.pick(from, Picks::chain(messages.iter().map(|message| &message.rows)));
            stack(messages.iter_mut().map(|message| &mut message.rows));
        }
        let set = MessageSet { kind, width: self.whole.program[from.origin].width, messages, counts };
        let op = Op::Transfer(Transfer::Send(self.number(from.rank, Exchange::Send(set)), vec![from.entry]));
        let entry = self.stand_in(from.origin, op, Attached::of(0));
        self.push(from.rank, Entry { order: Some(from.order), ..entry }, from.order);
    }

    pub fn receive(
        &mut self,
        rank: usize,
        origin: Value,
        kind: MessageKind,
        messages: Vec<Message>,
        order: Order,
    ) -> Local {
        let end = |entry: &Message| if let Picks::Run(run) = &entry.rows { run.end } else { 0 };
        let rows = messages.iter().map(end).max().unwrap_or(0);
        let set = MessageSet { kind, width: self.whole.program[origin].width, messages, counts: None };
        let op = Op::Transfer(Transfer::Receive(self.number(rank, Exchange::Receive(set))));
        let entry = self.stand_in(origin, op, Attached::of(rows));
        self.push(rank, entry, order)
    }

    /// None for a rank that is not built here, or that has nothing to do.
    pub fn finish(self) -> Result<Vec<Option<Share>>> {
        let finish = |program: Option<RankProgram>| program.map_or(Ok(None), |program| program.finish(self.whole));
        self.programs.into_iter().map(finish).collect()
    }
}

/// Replaces each by the run that it has when all lie one below the other.
pub fn stack<'a>(all: impl Iterator<Item = &'a mut Picks>) -> Range<usize> {
    0..all.fold(0, |above, rows| {
        *rows = Picks::Run(above..above + rows.len());
        above + rows.len()
    })
}

impl RankProgram {
    fn finish(self, whole: &Bound) -> Result<Option<Share>> {
        let timed = self.entries.iter().enumerate().filter_map(|(place, entry)| Some((entry.order?, place)));
        let mut timed: Vec<_> = timed.collect();
        timed.sort_unstable();
        let (mut assembly, mut values) = (Assembly::new(whole), vec![None; self.entries.len()]);
        timed.iter().for_each(|&(_, place)| _ = self.emit(place, &mut assembly, &mut values));
        let mut sends =
            timed.iter().filter(|(_, place)| matches!(self.entries[*place].node.op, Op::Transfer(Transfer::Send(..))));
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
