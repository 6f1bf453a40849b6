//! Brings a value's rows to the members that read them.

use std::ops::Range;
use std::sync::Arc;

use super::draft::{Local, Turn, latest, stack};
use super::{Cargo, Label, Output, Parcel, Role, Shipment, Splitter};
use crate::error::{Result, ensure, error};
use crate::graph::Picks;
use crate::ir::{Expr, Formula, Node, Op, Reduce, Rows, Sink, Value};
use crate::matrix::Matrix;
use crate::passes::bind::{Attached, Move};

/// In a pipeline, the sweep of what nothing waits for but the outputs.
const LAST_SWEEP: u32 = u32::MAX / 2;

/// Rows that a member reads, and the place of the first of them.
pub struct Want {
    pub member: usize,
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

    /// Rows of a value that the host has, or that the member has whole.
    pub(super) fn at_hand(&mut self, value: Value, member: usize, rows: Picks) -> Result<Local> {
        let Some((leaf, columns)) = self.given_columns(value) else {
            let whole = self.wholes(value, &[member])?[0];
            return Ok(self.drafts.pick(whole, rows));
        };
        let matrix = match &rows {
            _ if self.settings.is_sketch || !self.drafts.is_built(member) => None,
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
        Ok(self.drafts.supplied(member, value, rows.len(), matrix))
    }

    /// All the rows, on each of these members.
    pub(super) fn wholes(&mut self, value: Value, members: &[usize]) -> Result<Vec<Local>> {
        let mut lacking: Vec<_> =
            members.iter().copied().filter(|&member| !self.wholes.contains_key(&(value, member))).collect();
        lacking.dedup();
        let rows = self.all_rows(value);
        let locals = match (self.roles[value.0], &self.whole.program[value].op) {
            _ if lacking.is_empty() => Vec::new(),
            (_, Op::State(slot)) => lacking.iter().map(|&member| self.drafts.state(member, value, slot)).collect(),
            (Role::Given, _) if self.given_columns(value).is_some() => {
                lacking.iter().map(|&member| self.at_hand(value, member, rows.clone())).collect::<Result<_>>()?
            }
            (Role::Rows(seating), _) => {
                let wants = lacking.iter().map(|&member| Want { member, rows: rows.clone(), first: 0 });
                self.gather(value, seating, &wants.collect::<Vec<_>>())?
            }
            _ => return Err(error!(Internal, "{value} is missing from a device that reads it")),
        };
        self.wholes.extend(locals.into_iter().map(|local| ((value, local.member), local)));
        Ok(members.iter().map(|&member| self.wholes[&(value, member)]).collect())
    }

    /// Each seat's own rows.
    pub(super) fn parts(&mut self, value: Value, seating: usize) -> Result<Vec<Local>> {
        if let Some(parts) = self.parts.get(&(value, seating)) {
            return Ok(parts.clone());
        }
        let holding = self.holding(seating, &self.whole.program[value].rows)?;
        let holding = holding.ok_or_else(|| error!(Internal, "no seat holds the rows of {value}"))?;
        let seats = self.members(seating).iter().zip(&holding.lists);
        let wants = seats.map(|(&member, rows)| Want { member, rows: rows.clone(), first: 0 });
        let parts = match self.roles[value.0] {
            Role::Rows(own) => self.gather(value, own, &wants.collect::<Vec<_>>())?,
            _ => wants.map(|want| self.at_hand(value, want.member, want.rows)).collect::<Result<_>>()?,
        };
        self.parts.insert((value, seating), parts.clone());
        Ok(parts)
    }

    fn gather(&mut self, value: Value, seating: usize, wants: &[Want]) -> Result<Vec<Local>> {
        let fetched = self.fetch(value, seating, wants, Cargo::Rows)?.into_iter().zip(wants);
        Ok(fetched.map(|(parts, want)| self.drafts.take(want.member, value, parts)).collect())
    }

    /// For each want, the parts that make it up. Each seat sends once, and each want receives once.
    pub(super) fn fetch(
        &mut self,
        value: Value,
        seating: usize,
        wants: &[Want],
        cargo: Cargo,
    ) -> Result<Vec<Vec<(Local, Move)>>> {
        let (parts, label) = (self.parts(value, seating)?, self.next_exchange());
        let holding = self.holding(seating, &self.whole.program[value].rows)?;
        let homes = holding.as_ref().map_or(&[][..], |holding| holding.homes());
        let (mut outward, mut fetched) = (vec![Vec::new(); parts.len()], Vec::new());
        for (number, want) in wants.iter().enumerate() {
            let mut by_seat = vec![(Vec::new(), Vec::new()); parts.len()];
            for (home, place) in want.rows.iter().map(|row| homes[row]).zip(want.first as u32..) {
                by_seat[home.seat as usize].0.push(home.place);
                by_seat[home.seat as usize].1.push(place);
            }
            let (mut own, mut inward, mut wave) = (Vec::new(), Vec::new(), (0, 0));
            for (seat, (from, to)) in by_seat.into_iter().enumerate().filter(|(_, (from, _))| !from.is_empty()) {
                let (part, from, to) = (parts[seat], Picks::in_order(from), Picks::in_order(to));
                if part.member == want.member {
                    own.push((part, Move { from, to }));
                    continue;
                }
                outward[seat].push(Parcel { peer: want.member, label: label(seat, number), rows: from });
                inward.push(Parcel { peer: part.member, label: label(seat, number), rows: to });
                let turns_back = self.settings.roster.is_pipeline && part.member > want.member;
                wave = wave.max(if turns_back { (part.turn.wave.0 + 1, 0) } else { part.turn.wave });
            }
            if !inward.is_empty() {
                let to = Picks::chain(inward.iter().map(|parcel| &parcel.rows));
                let from = Picks::Run(stack(inward.iter_mut().map(|parcel| &mut parcel.rows)));
                let turn = Turn { wave, ..latest(&parts) };
                own.push((self.drafts.receive(want.member, value, cargo, inward, turn), Move { from, to }));
            }
            fetched.push(own);
        }
        for (part, parcels) in parts.into_iter().zip(outward).filter(|(_, parcels)| !parcels.is_empty()) {
            let sent = parcels.iter().map(|parcel| parcel.rows.len()).sum();
            let packs = (self.settings.packs)(part.member, [sent, part.rows, self.whole.program[value].width]);
            self.drafts.send(part, (cargo, None), parcels, packs);
        }
        Ok(fetched)
    }

    /// Each reader gets every seat's partial, and combines them in the order of the seats.
    pub(super) fn combine(
        &mut self,
        value: Value,
        (seating, reduce): (usize, Reduce),
        readers: &[usize],
        is_last: bool,
    ) -> Result<()> {
        let node = &self.whole.program[value];
        let partials = self.operate(value, Node { epilogue: None, ..node.clone() }, seating)?;
        let is_gradient = self.settings.is_training && is_last && reduce == Reduce::Sum;
        let cargo = if is_gradient { Cargo::Gradient } else { Cargo::Partial(reduce) };
        let (label, rows) = (self.next_exchange(), self.all_rows(value));
        let parcel = |peer, seat, reader| Parcel { peer, label: label(seat, reader), rows: rows.clone() };
        for (seat, &partial) in partials.iter().enumerate() {
            let counts = cargo.has_counts().then(|| self.edge_counts(value, seating, seat)).transpose()?;
            let parcels = readers.iter().map(|&reader| parcel(reader, seat, reader)).collect();
            self.drafts.send(partial, (cargo, counts), parcels, false);
        }
        let mut turn = latest(&partials);
        if self.settings.roster.is_pipeline {
            turn.wave = (if is_last { LAST_SWEEP.max(turn.wave.0) } else { turn.wave.0 } + 1, 0);
        }
        let fused = node.epilogue.iter().flat_map(|epilogue| &epilogue.operands);
        let fused = fused.map(|&operand| self.wholes(operand, readers)).collect::<Result<Vec<_>>>()?;
        for (at, &reader) in readers.iter().enumerate() {
            let parcels = partials.iter().enumerate().map(|(seat, from)| parcel(from.member, seat, reader));
            let mut local = self.drafts.receive(reader, value, cargo, parcels.collect(), turn);
            if let Some(epilogue) = &node.epilogue {
                let map = Node { op: Op::Map(value, epilogue.clone()), epilogue: None, ..node.clone() };
                let operands = Vec::from_iter([local].into_iter().chain(fused.iter().map(|locals| locals[at])));
                local = self.drafts.operation((reader, 0), (value, map), &operands, Attached::of(rows.len()));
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
            Role::Rows(seating) => {
                let lists = self.holding(seating, &node.rows)?.map(|holding| holding.lists.clone());
                (self.parts(value, seating)?, lists.unwrap_or_default(), self.settings.keeps_rows)
            }
            _ => (self.wholes(value, hosts)?, Vec::new(), true),
        };
        let shipment = Shipment { cargo: Cargo::Output, width: node.width, parcels: Vec::new(), counts: None };
        let mut outputs: Vec<_> = hosts.iter().map(|_| Output { rows: 0, shipment: shipment.clone() }).collect();
        for (seat, &source) in sources.iter().enumerate() {
            let (mut parcels, own) = (Vec::new(), Picks::Run(0..source.rows));
            for (&host, output) in
                hosts.iter().zip(&mut outputs).filter(|(host, _)| !keeps_rows || **host == source.member)
            {
                let (label, rows) = (label(seat, host), lists.get(seat).unwrap_or(&own).clone());
                parcels.push(Parcel { peer: host, label, rows: own.clone() });
                output.shipment.parcels.push(Parcel { peer: source.member, label, rows });
                output.rows += source.rows;
            }
            self.drafts.send(source, (Cargo::Output, None), parcels, false);
        }
        Ok(outputs)
    }
}
