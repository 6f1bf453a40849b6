//! The older names under which PyG has stored parameters since 1.7.

use std::borrow::Cow;

use super::Tensor;
use super::args::Args;

type Found<'a> = Option<(Cow<'a, Tensor>, Vec<String>)>;

/// Each entry is a layer type, a weight's current name, and its older name.
const RENAMED: &[(&str, &str, &str)] = &[
    ("GATConv", "att_src", "att_l"),
    ("GATConv", "att_dst", "att_r"),
    ("GATConv", "lin_src.weight", "lin_l.weight"),
    ("GATConv", "lin_dst.weight", "lin_r.weight"),
    ("GraphConv", "lin_rel.weight", "lin_l.weight"),
    ("GraphConv", "lin_rel.bias", "lin_l.bias"),
    ("GraphConv", "lin_root.weight", "lin_r.weight"),
    ("TAGConv", "bias", "lin.bias"),
];

/// Builds the tensor whose current name is `name` from those in `stored`. Also returns the names that it was built
/// from.
pub fn find<'a>(args: Args, name: &str, stored: &dyn Fn(&str) -> Option<&'a Tensor>) -> Found<'a> {
    let kind = args.text("type", None).ok()?;
    let from = |old: &str, make: &dyn Fn(&Tensor) -> Option<Tensor>| {
        Some((Cow::Owned(make(stored(old)?)?), vec![old.to_owned()]))
    };
    let renamed = RENAMED.iter().find(|entry| (entry.0, entry.1) == (kind, name));
    if let Some((old, tensor)) = renamed.and_then(|entry| Some((entry.2, stored(entry.2)?))) {
        return Some((Cow::Borrowed(tensor), vec![old.to_owned()]));
    }
    let hop = name.strip_prefix("lins.").and_then(|rest| rest.strip_suffix(".weight")?.parse::<usize>().ok());
    match (kind, name, hop) {
        ("GCNConv", "lin.weight", _) => from("weight", &|old| match old.shape[..] {
            [from, to] => Some(matrix(to, from, |row, column| old.values[column * to + row])),
            _ => None,
        }),
        // One matrix, stored under the names of both ends.
        ("GATConv", "lin.weight", _) => {
            [["lin_src.weight", "lin_dst.weight"], ["lin_l.weight", "lin_r.weight"]].into_iter().find_map(|names| {
                let shared =
                    stored(names[0]).filter(|&source| stored(names[1]).is_none_or(|target| target == source))?;
                Some((Cow::Borrowed(shared), names.map(str::to_owned).into()))
            })
        }
        ("ChebConv", _, Some(hop)) => from("weight", &|old| match old.shape[..] {
            [hops, from, to] if hops == args.steps("K", None).ok()? => {
                Some(matrix(to, from, |row, column| old.values[(hop * from + column) * to + row]))
            }
            _ => None,
        }),
        ("TAGConv", _, Some(hop)) => {
            from("lin.weight", &|old| match (&old.shape[..], args.steps("K", Some(3)).ok()? + 1) {
                (&[to, all], hops) if all.is_multiple_of(hops) => {
                    Some(matrix(to, all / hops, |row, column| old.values[row * all + hop * (all / hops) + column]))
                }
                _ => None,
            })
        }
        // Each hop had its own bias.
        ("TAGConv", "bias", _) => {
            let names: Vec<_> = (0..=args.steps("K", Some(3)).ok()?).map(|hop| format!("lins.{hop}.bias")).collect();
            let mut sum = stored(&names[0])?.clone();
            for name in &names[1..] {
                let bias = stored(name).filter(|bias| bias.shape == sum.shape)?;
                sum.values.iter_mut().zip(&bias.values).for_each(|(total, value)| *total += value);
            }
            Some((Cow::Owned(sum), names))
        }
        _ => None,
    }
}

fn matrix(rows: usize, width: usize, entry: impl Fn(usize, usize) -> f32) -> Tensor {
    Tensor { shape: vec![rows, width], values: (0..rows * width).map(|at| entry(at / width, at % width)).collect() }
}
