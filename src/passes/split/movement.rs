//! Brings a value's rows to the ranks that read them.

use std::ops::Range;
use std::sync::Arc;

use super::programs::{Local, Order, latest, stack};
use super::{Label, Message, MessageKind, MessageSet, Outgoing, Output, Role, Splitter};
use crate::error::{Result, ensure, error};
use crate::graph::Picks;
use crate::ir::{Expr, Formula, Leaf, Node, Op, Reduce, Rows, Sink, Value};
use crate::matrix::Matrix;
use crate::passes::bind::{Attached, Move};

/// In a pipeline, the sweep of what nothing waits for but the outputs.
const LAST_SWEEP: u32 = u32::MAX / 2;

/// Rows that a rank reads, and the place of the first of them.
pub struct Want {
    pub rank: usize,
    pub rows: Picks,
    pub first: usize,
}

impl Splitter<'_> {
    fn next_exchange(&mut self) -> impl Fn(usize, usize) -> Label + use<> {
        self.exchanges += 1;
        let exchange = self.exchanges;
        move |from, to| Label { exchange, from: from as u32, to: to as u32 }
    }

    /// If the value is a leaf or some of its columns, that leaf and those.
    pub(super) fn given_columns(&self, value: Value) -> Option<(&Arc<Matrix>, Range<usize>)> {
        let node = &self.whole.program[value];
        let Op::Formula(Formula { expr: Expr::Operand(0), terms, sink: Sink::Store, .. }) = &node.op else {
            return self.whole.leaf(value).map(|leaf| (leaf, 0..node.width));
        };
        let (term, window) = (&terms[0], terms[0].window);
        let is_slice = term.index.is_none() && [window.at, window.count, window.repeat] == [0, node.width, 1];
        self.whole.leaf(term.value).filter(|_| is_slice).map(|leaf| (leaf, window.first..window.end()))
    }

    /// Rows of a value that the host has, or that the rank has whole.
    pub(super) fn at_hand(&mut self, value: Value, rank: usize, rows: Picks) -> Result<Local> {
        let Some((leaf, columns)) = self.given_columns(value) else {
            let whole = self.wholes(value, &[rank])?[0];
            return Ok(self.programs.pick(whole, rows));
        };
        let matrix = match &rows {
            _ if self.settings.is_sketch || !self.programs.is_built(rank) => None,
            _ if columns.len() < leaf.width() => {
                let mut part = Matrix::zeros(rows.len(), columns.len())?;
                rows.iter()
                    .enumerate()
                    .for_each(|(to, from)| part.row_mut(to).copy_from_slice(&leaf.row(from)[columns.clone()]));
                Some(Arc::new(part))
            }
            Picks::Run(run) if run.len() == leaf.rows() => Some(leaf.clone()),
            Picks::Run(run) => Some(Arc::new(Matrix::view(leaf, run.clone()))),
            Picks::List(list) => Some(Arc::new(leaf.gather(list)?)),
        };
        Ok(self.programs.supplied(rank, value, rows.len(), matrix))
    }

    /// All the rows, on each of these ranks.
    pub(super) fn wholes(&mut self, value: Value, ranks: &[usize]) -> Result<Vec<Local>> {
        let mut lacking: Vec<_> =
            ranks.iter().copied().filter(|&rank| !self.wholes.contains_key(&(value, rank))).collect();
        lacking.dedup();
        let rows = self.all_rows(value);
        let locals = match (self.roles[value.0], &self.whole.program[value].op) {
            _ if lacking.is_empty() => Vec::new(),
            (_, Op::Leaf(Leaf::State(slot))) => {
                lacking.iter().map(|&rank| self.programs.state(rank, value, slot)).collect()
            }
            (Role::Given, _) if self.given_columns(value).is_some() => {
                lacking.iter().map(|&rank| self.at_hand(value, rank, rows.clone())).collect::<Result<_>>()?
            }
            (Role::Rows(placement), _) => {
                let wants = lacking.iter().map(|&rank| Want { rank, rows: rows.clone(), first: 0 });
                self.gather(value, placement, &wants.collect::<Vec<_>>())?
            }
            _ => return Err(error!(Internal, "{value} is missing from a device that reads it")),
        };
        self.wholes.extend(locals.into_iter().map(|local| ((value, local.rank), local)));
        Ok(ranks.iter().map(|&rank| self.wholes[&(value, rank)]).collect())
    }

    /// Each shard's own rows.
    pub(super) fn parts(&mut self, value: Value, placement: usize) -> Result<Vec<Local>> {
        if let Some(parts) = self.parts.get(&(value, placement)) {
            return Ok(parts.clone());
        }
        let distribution = self.distribution(placement, &self.whole.program[value].rows)?;
        let distribution = distribution.ok_or_else(|| error!(Internal, "no shard holds the rows of {value}"))?;
        let shards = self.ranks(placement).iter().zip(&distribution.lists);
        let wants = shards.map(|(&rank, rows)| Want { rank, rows: rows.clone(), first: 0 });
        let parts = match self.roles[value.0] {
            Role::Rows(own) => self.gather(value, own, &wants.collect::<Vec<_>>())?,
            _ => wants.map(|want| self.at_hand(value, want.rank, want.rows)).collect::<Result<_>>()?,
        };
        self.parts.insert((value, placement), parts.clone());
        Ok(parts)
    }

    fn gather(&mut self, value: Value, placement: usize, wants: &[Want]) -> Result<Vec<Local>> {
        let fetched = self.fetch(value, placement, wants, MessageKind::Rows)?.into_iter().zip(wants);
        Ok(fetched.map(|(parts, want)| self.programs.take(want.rank, value, parts)).collect())
    }

    /// For each want, the parts that make it up. Each shard sends once, and each want receives once.
    pub(super) fn fetch(
        &mut self,
        value: Value,
        placement: usize,
        wants: &[Want],
        kind: MessageKind,
    ) -> Result<Vec<Vec<(Local, Move)>>> {
        let (parts, label) = (self.parts(value, placement)?, self.next_exchange());
        let distribution = self.distribution(placement, &self.whole.program[value].rows)?;
        let locations = distribution.as_ref().map_or(&[][..], |distribution| distribution.locations());
        let (mut outward, mut fetched) = (vec![Vec::new(); parts.len()], Vec::new());
        for (number, want) in wants.iter().enumerate() {
            let mut by_shard = vec![(Vec::new(), Vec::new()); parts.len()];
            for (location, place) in want.rows.iter().map(|row| locations[row]).zip(want.first as u32..) {
                by_shard[location.shard as usize].0.push(location.place);
                by_shard[location.shard as usize].1.push(place);
            }
            let (mut own, mut inward, mut wave) = (Vec::new(), Vec::new(), (0, 0));
            for (shard, (from, to)) in by_shard.into_iter().enumerate().filter(|(_, (from, _))| !from.is_empty()) {
                let (part, from, to) = (parts[shard], Picks::in_order(from), Picks::in_order(to));
                if part.rank == want.rank {
                    own.push((part, Move { from, to }));
                    continue;
                }
                outward[shard].push(Message { peer: want.rank, label: label(shard, number), rows: from });
                inward.push(Message { peer: part.rank, label: label(shard, number), rows: to });
                let turns_back = self.settings.plan.is_pipeline && part.rank > want.rank;
                wave = wave.max(if turns_back { (part.order.wave.0 + 1, 0) } else { part.order.wave });
            }
            if !inward.is_empty() {
                let to = Picks::chain(inward.iter().map(|message| &message.rows));
                let from = Picks::Run(stack(inward.iter_mut().map(|message| &mut message.rows)));
                let order = Order { wave, ..latest(&parts) };
                own.push((self.programs.receive(want.rank, value, kind, inward, order), Move { from, to }));
            }
            fetched.push(own);
        }
        for (part, messages) in parts.into_iter().zip(outward).filter(|(_, messages)| !messages.is_empty()) {
            let sent = messages.iter().map(|message| message.rows.len()).sum();
            let packs = (self.settings.packs)(Outgoing { rank: part.rank, sent_rows: sent, all_rows: part.rows });
            self.programs.send(part, kind, None, messages, packs);
        }
        Ok(fetched)
    }

    /// Each reader gets every shard's partial, and combines them in the order of the shards.
    pub(super) fn combine(
        &mut self,
        value: Value,
        placement: usize,
        reduce: Reduce,
        readers: &[usize],
        is_last: bool,
    ) -> Result<()> {
        let node = &self.whole.program[value];
        let partials = self.operate(value, Node { epilogue: None, ..node.clone() }, placement)?;
        let is_gradient = self.settings.is_training && is_last && reduce == Reduce::Sum;
        // Between two ranks an all-reduce sends no less, and takes a second round.
        let is_all_reduce =
            readers.len() > 2 && readers == self.ranks(placement) && readers.len() == self.settings.built.len();
        let kind = if is_gradient { MessageKind::Gradient { is_all_reduce } } else { MessageKind::Partial(reduce) };
        let (label, rows) = (self.next_exchange(), self.all_rows(value));
        let message = |peer, shard, reader| Message { peer, label: label(shard, reader), rows: rows.clone() };
        for (shard, &partial) in partials.iter().enumerate() {
            let counts = kind.has_counts().then(|| self.edge_counts(value, placement, shard)).transpose()?;
            let messages = readers.iter().map(|&reader| message(reader, shard, reader)).collect();
            self.programs.send(partial, kind, counts, messages, false);
        }
        let mut order = latest(&partials);
        if self.settings.plan.is_pipeline {
            order.wave = (if is_last { LAST_SWEEP.max(order.wave.0) } else { order.wave.0 } + 1, 0);
        }
        let fused = node.epilogue.iter().flat_map(|epilogue| &epilogue.operands);
        let fused = fused.map(|&operand| self.wholes(operand, readers)).collect::<Result<Vec<_>>>()?;
        for (at, &reader) in readers.iter().enumerate() {
            let messages = partials.iter().enumerate().map(|(shard, from)| message(from.rank, shard, reader));
            let mut local = self.programs.receive(reader, value, kind, messages.collect(), order);
            if let Some(epilogue) = &node.epilogue {
                let map = Node { op: Op::Map(value, epilogue.clone()), epilogue: None, ..node.clone() };
                let operands = Vec::from_iter([local].into_iter().chain(fused.iter().map(|locals| locals[at])));
                local = self.programs.operation(reader, 0, value, map, &operands, Attached::of(rows.len()));
            }
            self.wholes.insert((value, reader), local);
        }
        Ok(())
    }

    /// Sends an output to each host.
    pub(super) fn deliver(&mut self, value: Value) -> Result<Vec<Output>> {
        let (hosts, label, node) = (self.settings.hosts, self.next_exchange(), &self.whole.program[value]);
        let is_given_out =
            matches!(node.rows, Rows::Nodes | Rows::Chosen) && matches!(self.roles[value.0], Role::Rows(_));
        ensure!(
            !self.settings.keeps_rows || is_given_out || matches!(node.rows, Rows::Graphs | Rows::Fixed(_)),
            "layer `{}` gives {}, which saved parts cannot put together",
            node.layer,
            node.rows.each()
        );
        let (sources, lists, keeps_rows) = match self.roles[value.0] {
            Role::Rows(placement) => {
                let lists = self.distribution(placement, &node.rows)?.map(|distribution| distribution.lists.clone());
                (self.parts(value, placement)?, lists.unwrap_or_default(), self.settings.keeps_rows)
            }
            _ => (self.wholes(value, hosts)?, Vec::new(), true),
        };
        let set = MessageSet { kind: MessageKind::Output, width: node.width, messages: Vec::new(), counts: None };
        let mut outputs: Vec<_> = hosts.iter().map(|_| Output { rows: 0, set: set.clone() }).collect();
        for (shard, &source) in sources.iter().enumerate() {
            let (mut messages, own) = (Vec::new(), Picks::Run(0..source.rows));
            for (&host, output) in
                hosts.iter().zip(&mut outputs).filter(|(host, _)| !keeps_rows || **host == source.rank)
            {
                let (label, rows) = (label(shard, host), lists.get(shard).unwrap_or(&own).clone());
                messages.push(Message { peer: host, label, rows: own.clone() });
                output.set.messages.push(Message { peer: source.rank, label, rows });
                output.rows += source.rows;
            }
            self.programs.send(source, MessageKind::Output, None, messages, false);
        }
        Ok(outputs)
    }
}
