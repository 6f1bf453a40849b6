//! Replaces states in place, many in one dispatch.
//!
//! An optimiser is a few maps for each tensor, whose results only become states. As ordinary operations, each would
//! take a dispatch, a buffer and a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{BuiltIn, Dispatch, Interface, Lowered, Plan, Precision};
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Expr, Leaf, Op, Program, Rows, Slot, Value};
use crate::kernels::{Capabilities, Shader, source};
use crate::passes::Bound;

const GROUP: u32 = 256;
/// Keeps a shader quick to compile on adapters that have no real limit.
const MOST_BINDINGS: u32 = 128;
/// As many as the largest binding holds.
const MOST_VECTORS: u64 = 1 << 28;
/// Those below are the parameters and the scratch buffer.
const FIRST_BINDING: usize = 2;

/// What a dispatch binds. Leaves of the same state share one binding.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operand {
    State(Slot),
    Computed(Value),
}

/// Maps of one shape that feed each other, and nothing but states.
#[derive(Default)]
struct Chain {
    maps: Vec<Value>,
    read: BTreeSet<Operand>,
    written: Vec<(Slot, Value)>,
}

impl Chain {
    fn operands(&self) -> impl Iterator<Item = Operand> {
        self.read.iter().cloned().chain(self.written.iter().map(|(slot, _)| Operand::State(slot.clone())))
    }
}

/// One dispatch.
pub struct Update {
    vectors: u32,
    shader: Shader,
    pub bindings: Vec<(String, Operand)>,
}

impl Update {
    /// `buffer` returns the number of an operand's buffer.
    pub fn dispatch(self, mut buffer: impl FnMut(&Operand) -> usize) -> Dispatch {
        let (groups, traffic) = (self.vectors.div_ceil(GROUP), 128.0 * f64::from(self.vectors));
        let buffers = self.bindings.iter().map(|(name, operand)| (name.clone(), buffer(operand)));
        Dispatch {
            buffers: buffers.chain([("scratch".to_owned(), Plan::SCRATCH)]).collect(),
            shader: self.shader.into(),
            params: [("groups", groups)].into(),
            params_buffer: None,
            groups,
            traffic,
        }
    }
}

#[derive(Default)]
pub struct Updates {
    /// The operations that they stand for.
    pub maps: BTreeSet<Value>,
    pub dispatches: Vec<Update>,
}

fn operand(program: &Program, value: Value) -> Operand {
    match &program[value].op {
        Op::Leaf(Leaf::State(slot)) => Operand::State(slot.clone()),
        _ => Operand::Computed(value),
    }
}

/// Groups the maps that lead only to the last outputs, which replace the `carried` states.
fn chains(Lowered { bound, layouts }: &Lowered, carried: &[Slot]) -> Vec<Chain> {
    let (program, outputs) = (&bound.program, bound.program.outputs());
    let (returned, replacing) = outputs.split_at(outputs.len() - carried.len());
    let (mut needed, mut maps) = (BTreeSet::from_iter(returned.iter().copied()), BTreeSet::new());
    for (value, node) in program.nodes.iter().enumerate().rev().map(|(at, node)| (Value(at), node)) {
        let is_in_chain = matches!(node.op, Op::Map(..)) && !needed.contains(&value) && !layouts[value.0].half;
        maps.extend(is_in_chain.then_some(value));
        needed.extend(node.operands().into_iter().filter(|own| !is_in_chain || program[*own].rows != node.rows));
    }
    // Union-find, in which the root of a chain is its latest map.
    let mut parents = BTreeMap::new();
    let root = |parents: &BTreeMap<Value, Value>, value| {
        std::iter::successors(Some(value), |own| parents.get(own).copied()).last().unwrap_or(value)
    };
    for &value in &maps {
        for earlier in program[value].operands().into_iter().filter(|own| maps.contains(own)) {
            let earlier = root(&parents, earlier);
            parents.extend((earlier != value).then_some((earlier, value)));
        }
    }
    let mut chains = BTreeMap::<Value, Chain>::new();
    for &value in &maps {
        let (chain, operands) = (chains.entry(root(&parents, value)).or_default(), program[value].operands());
        chain.maps.push(value);
        chain.read.extend(operands.into_iter().filter(|own| !maps.contains(own)).map(|own| operand(program, own)));
    }
    for (slot, &value) in carried.iter().zip(replacing).filter(|(_, value)| maps.contains(value)) {
        chains.entry(root(&parents, value)).or_default().written.push((slot.clone(), value));
    }
    // A state that is read elsewhere at the end must stay as it is until then.
    let mut readers = BTreeMap::<Operand, usize>::new();
    let read = chains.values().flat_map(|chain| chain.read.iter().cloned());
    read.chain(outputs.iter().map(|&own| operand(program, own))).for_each(|own| *readers.entry(own).or_default() += 1);
    let is_private = |chain: &Chain| {
        let mut written = chain.written.iter().map(|(slot, _)| Operand::State(slot.clone()));
        written.all(|own| readers.get(&own).copied().unwrap_or(0) == usize::from(chain.read.contains(&own)))
    };
    chains.into_values().filter(|chain| !chain.written.is_empty() && is_private(chain)).collect()
}

impl Updates {
    pub fn of(lowered: &Lowered, carried: &[Slot], device: &Capabilities) -> Self {
        // Metal counts the parameters and wgpu's own table of sizes among the storage buffers. One is the scratch buffer.
        let portable = Capabilities::PORTABLE.storage_buffers;
        let most = device.storage_buffers.saturating_sub(2).clamp(portable, MOST_BINDINGS) as usize - 1;
        let (mut groups, mut maps) = (Vec::<Vec<Chain>>::new(), BTreeSet::new());
        let fit = |chains: &[&Chain]| {
            BTreeSet::from_iter(chains.iter().flat_map(|chain| chain.operands())).len() <= most
                && chains.iter().map(|chain| vectors(lowered, chain)).sum::<u64>() <= MOST_VECTORS
        };
        for chain in if carried.is_empty() { Vec::new() } else { chains(lowered, carried) } {
            if vectors(lowered, &chain) == 0 || !fit(&[&chain]) {
                continue;
            }
            maps.extend(&chain.maps);
            match groups.last_mut().filter(|chains| fit(&Vec::from_iter(chains.iter().chain([&chain])))) {
                Some(chains) => chains.push(chain),
                None => groups.push(vec![chain]),
            }
        }
        Self { maps, dispatches: groups.iter().map(|chains| update(lowered, chains)).collect() }
    }
}

fn vectors(lowered: &Lowered, chain: &Chain) -> u64 {
    lowered.layouts[chain.maps[0].0].filled_bytes() / 16
}

/// The text is made of numbers and expressions alone. Its sizes are the model's, so no other graph compiles it again.
fn update(lowered: &Lowered, chains: &[Chain]) -> Update {
    let (program, mut operands, mut count) = (&lowered.bound.program, Vec::new(), 0);
    let mut name = |operand: Operand| {
        let position = operands.iter().position(|own| *own == operand).unwrap_or(operands.len());
        operands.extend((position == operands.len()).then_some(operand));
        format!("tensor{position}")
    };
    let mut body = String::new();
    for chain in chains {
        let (layout, first) = (lowered.layouts[chain.maps[0].0], count);
        count += vectors(lowered, chain);
        let _ = writeln!(
            body,
            "    if item < {count}u {{
        let index = item - {first}u;"
        );
        let _ = writeln!(body, "        let vector = index % {}u;", layout.stride / 4);
        let local = |value: &Value| chain.maps.iter().position(|own| own == value);
        for (number, &value) in chain.maps.iter().enumerate() {
            let Op::Map(x, map) = &program[value].op else { continue };
            let _ = writeln!(
                body,
                "        var map{number}: vec4<f32>;
        {{"
            );
            for (position, input) in [x].into_iter().chain(&map.operands).enumerate() {
                let at = if program[*input].rows == program[value].rows { "index" } else { "vector" };
                let stored = || format!("{}[{at}]", name(operand(program, *input)));
                let element = local(input).map_or_else(stored, |earlier| format!("map{earlier}"));
                let _ = writeln!(body, "            let v{position} = {element};");
            }
            let _ = writeln!(
                body,
                "            map{number} = {};
        }}",
                map.expr
            );
        }
        for (slot, value) in &chain.written {
            let (state, number) = (name(Operand::State(slot.clone())), local(value).unwrap_or_default());
            let _ = writeln!(body, "        {state}[index] = padded(map{number}, vector, {}u);", layout.width);
        }
        body += "        return;
    }
";
    }
    let written = BTreeSet::from_iter(chains.iter().flat_map(|chain| &chain.written).map(|(slot, _)| slot));
    let mut text = [source!("launch"), source!("activations"), source!("noise")].map(|own| own.text).concat();
    for (position, operand) in operands.iter().enumerate() {
        let is_written = matches!(operand, Operand::State(slot) if written.contains(slot));
        let (binding, access) = (FIRST_BINDING + position, if is_written { "read_write" } else { "read" });
        let _ =
            writeln!(text, "@group(0) @binding({binding}) var<storage, {access}> tensor{position}: array<vec4<f32>>;");
    }
    text += &format!(
        "fn update(item: u32) {{
{body}}}
{}",
        source!("update").text
    );
    let overrides = BTreeMap::from([("GROUP".to_owned(), GROUP), ("WIDTH".to_owned(), 4)]);
    Update {
        vectors: count as u32,
        shader: Shader { name: "update", text, overrides },
        bindings: operands.into_iter().enumerate().map(|(at, operand)| (format!("tensor{at}"), operand)).collect(),
    }
}

impl Plan {
    /// A plan that replaces a state in place, for other compilers to check.
    pub fn updating(device: &Capabilities) -> Result<Self> {
        let (mut program, carried) = (Program::default(), &[Slot::Parameter("weights".into())]);
        let state = program.push(Op::Leaf(Leaf::State(carried[0].clone())), Rows::Fixed(2), 3);
        program.map(state, &[], Expr::Operand(0) * Expr::Operand(0));
        let lowered = Lowered::new(Bound::new(program, &Graph::from_edges(0, [])?)?, Precision::F32);
        Self::resident(&lowered, None, Interface { carried, ..Interface::default() }, device, &BuiltIn(device))
    }
}
