//! The list of layer types.

use super::*;
use crate::error::{Result, error};
use crate::ir::Value;

/// How a layer writes its operations.
#[derive(Clone, Copy)]
pub enum Build {
    /// A row-wise layer, applied to its first input or to each node type's part of that input.
    Rows(fn(&mut Scope, Value) -> Result<Value>),
    /// A convolution along a graph's edges. It also takes `edges`, `aggr` and `flow`, and its first input may be a
    /// pair.
    Conv(fn(&mut Scope, &Ends) -> Result<Value>),
    /// A layer that reads its inputs itself.
    Any(fn(&mut Scope) -> Result<Named>),
}

/// A type of layer, under PyG's or torch's name for it.
pub struct Kind {
    pub name: &'static str,
    /// What `inputs` may list. A final `…` allows any number of further inputs.
    pub inputs: &'static [&'static str],
    /// Every argument that a description may give.
    pub arguments: &'static [&'static str],
    pub build: Build,
}

pub const CONV_ARGUMENTS: &[&str] = &["edges", "aggr", "flow"];

const GROUPS: &[(&str, &[&[Kind]])] = &[
    (
        "Convolutions",
        &[
            &[gcn::KIND, sage::KIND, graph_conv::KIND, gat::KIND, gatv2::KIND, transformer::KIND, gated::KIND],
            gin::KINDS,
            propagation::KINDS,
            &[tag::KIND, cheb::KIND, gcn2::KIND, pna::KIND],
            edge_conv::KINDS,
        ],
    ),
    ("Relational layers", &[rgcn::KINDS, &[rgat::KIND, hgt::KIND], hetero::KINDS, &[optional_edges::KIND]]),
    (
        "Dense layers, norms and pooling",
        &[&[linear::KIND], embedding::KINDS, batch_norm::KINDS, norm::KINDS, pool::KINDS],
    ),
    ("Activations", &[activation::KINDS]),
    (
        "Building blocks",
        &[
            sequential::KINDS,
            expression::KINDS,
            columns::KINDS,
            messages::KINDS,
            edge_lists::KINDS,
            &[contract::KIND, size::KIND, gradient::KIND],
        ],
    ),
    ("Row numbers", &[indexing::KINDS, all_pairs::KINDS]),
];

impl Kind {
    fn all() -> impl Iterator<Item = &'static Self> {
        GROUPS.iter().flat_map(|(_, kinds)| kinds.iter().copied().flatten())
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        Self::all().find(|kind| kind.name == name).ok_or_else(|| {
            let known: Vec<_> = Self::all().map(|kind| kind.name).collect();
            error!(Input, "unknown layer type `{name}`; expected one of {}", known.join(", "))
        })
    }

    pub fn all_arguments(&self) -> impl Iterator<Item = &'static str> {
        let shared = if let Build::Conv(_) = self.build { CONV_ARGUMENTS } else { &[] };
        self.arguments.iter().chain(shared).copied()
    }

    pub fn most_inputs(&self) -> usize {
        if self.inputs.last() == Some(&"…") { usize::MAX } else { self.inputs.len() }
    }
}

/// The name of every type of layer.
#[cfg(test)]
pub fn layer_types() -> impl Iterator<Item = &'static str> {
    Kind::all().map(|kind| kind.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_layer_with_its_inputs_and_arguments() {
        let manual = include_str!("../../docs/layers.md");
        let quoted = |names: &[&str]| names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        let mut missing = String::new();
        for (heading, kinds) in GROUPS {
            let mut table = format!("## {heading}\n\n| Type | Inputs | Arguments |\n|---|---|---|\n");
            for kind in kinds.iter().copied().flatten() {
                let mark = if let Build::Conv(_) = kind.build { " †" } else { "" };
                table +=
                    &format!("| `{}`{mark} | {} | {} |\n", kind.name, kind.inputs.join(", "), quoted(kind.arguments));
            }
            missing.extend(Some(table + "\n").filter(|table| !manual.contains(table)));
        }
        assert!(missing.is_empty(), "docs/layers.md should have:\n{missing}");
        for function in expression::function_names() {
            assert!(manual.contains(&format!("`{function}`")), "docs/layers.md lacks the function {function}");
        }
    }
}
