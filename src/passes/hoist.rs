//! Moves work from edges to nodes: ahead of a gather, or past a sum.

use super::Planning;
use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{Binary, Expr, Index, Node, Op, Program, Reduce, Rows, Unary, Value};

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
/// More products than this, each adding to the last, cost more than one concatenation.
const MOST_PRODUCTS: usize = 4;

pub fn hoist(program: &Program, planning: &Planning) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        if let Some(moved) = ahead_of_gather(rewriter, node, planning)? {
            return Ok(Some(moved));
        }
        match node.op {
            Op::MatMul(x, weights) => split_product(rewriter, x, weights),
            Op::Scatter { .. } => past_sum(rewriter, node, planning),
            _ => Ok(None),
        }
    })
}

pub fn gathered(program: &Program, value: Value) -> Option<(&Index, Value)> {
    if let Op::Gather(index, x) = &program[value].op { Some((index, *x)) } else { None }
}

/// Moves a row-wise operation ahead of the gather, if all its operands were gathered by the same index.
fn ahead_of_gather(rewriter: &mut Rewriter, node: &Node, planning: &Planning) -> Result<Option<Value>> {
    let (program, mut moved) = (&rewriter.program, node.clone());
    let inputs: Vec<&mut Value> = match &mut moved.op {
        // A row that is never gathered has a zero gradient, and zero times infinity is NaN.
        Op::Map(_, map) if planning.has_gradients && may_be_infinite(&map.expr) => return Ok(None),
        Op::Map(x, map) => std::iter::once(x).chain(map.operands.iter_mut().filter(|v| !program.is_row(**v))).collect(),
        Op::MatMul(x, _) | Op::Normalize(_, x) | Op::Fold(_, x) | Op::Slice(x, _) | Op::MaxK(_, x) => vec![x],
        Op::Concat(parts) => parts.iter_mut().collect(),
        _ => return Ok(None),
    };
    let Some((index, _)) = gathered(program, *inputs[0]) else { return Ok(None) };
    for input in inputs {
        let Some((_, x)) = gathered(program, *input).filter(|(own, _)| *own == index) else { return Ok(None) };
        *input = x;
    }
    let (index, rows) = (index.clone(), |rows: &Rows| planning.rows(rows));
    // A few more rows are still cheaper than storing the gathered ones.
    if rows(&index.range())? > rows(&node.rows)?.saturating_mul(2) {
        return Ok(None);
    }
    let moved = rewriter.push(Node { rows: index.range(), ..moved });
    Ok(Some(rewriter.program.gather(index, moved)))
}

/// Whether the expression or its derivative can be infinite for ordinary operands.
fn may_be_infinite(expr: &Expr) -> bool {
    let is_singular = |part: &Expr| match part {
        Expr::Unary(function, _) => matches!(function, Unary::Sqrt | Unary::Log | Unary::Exp),
        Expr::Binary(Binary::Div, _, divisor) => !matches!(**divisor, Expr::Constant(_)),
        _ => false,
    };
    expr.count(&is_singular) > 0
}

/// The first row and the sign of each run of weights that an operand meets.
type Runs = Vec<(usize, f32)>;

/// `[A | B] W` is `A W₁ + B W₂`, and a gathered part's product can then move ahead of its gather.
fn split_product(rewriter: &mut Rewriter, x: Value, weights: Value) -> Result<Option<Value>> {
    let (is_sole, program) = (rewriter.sole(x).is_some(), &mut rewriter.program);
    let (Op::Concat(parts), width) = (program[x].op.clone(), program[weights].width) else { return Ok(None) };
    let (mut operands, mut first): (Vec<(Value, Runs)>, _) = (Vec::new(), 0);
    for &part in &parts {
        for (operand, sign) in signed_terms(program, part, &parts) {
            match operands.iter_mut().find(|(held, _)| *held == operand) {
                Some((_, runs)) => runs.push((first, sign)),
                None => operands.push((operand, vec![(first, sign)])),
            }
        }
        first += program[part].width;
    }
    let is_gathered = |value: Value| gathered(program, value).is_some();
    let is_wide = |value: Value| is_sole && parts.len() <= MOST_PRODUCTS && 2 * program[value].width >= width;
    let (alone, together): (Vec<_>, Vec<_>) = operands.into_iter().partition(|(v, _)| is_gathered(*v) || is_wide(*v));
    if alone.is_empty() {
        return Ok(None);
    }
    let mut total = None;
    for group in alone.chunks(1).chain([&together[..]]).filter(|group| !group.is_empty()) {
        let rows = group.iter().flat_map(|(value, runs)| (0..program[*value].width).map(move |row| (row, runs)));
        let rows: Vec<_> = rows.collect();
        let with_sign = |program: &mut Program, sign: f32| {
            program.arrange(weights, [rows.len(), width], |row, column| {
                let (within, runs) = rows[row];
                runs.iter().filter(move |run| run.1 == sign).map(move |run| (run.0 + within) * width + column)
            })
        };
        let mut own = with_sign(program, 1.0)?;
        if group.iter().flat_map(|(_, runs)| runs).any(|run| run.1 < 0.0) {
            let subtracted = with_sign(program, -1.0)?;
            own = program.map_weights(&[own, subtracted], X - Y)?;
        }
        let (own, x) = (program.as_factor(own)?, program.concat(&Vec::from_iter(group.iter().map(|part| part.0))));
        let product = program.matmul(x, own);
        total = Some(total.map_or(product, |total| program.add(product, total)));
    }
    Ok(total)
}

/// A difference of gathered rows is taken apart only beside one of its own terms, as in EdgeConv. On its own
/// it may be far smaller than they are, and products of the terms would cancel away its digits.
fn signed_terms(program: &Program, part: Value, parts: &[Value]) -> Vec<(Value, f32)> {
    if let Op::Map(a, map) = &program[part].op
        && let ([b], true) = (&map.operands[..], map.expr == X - Y)
        && [a, b].iter().all(|&&term| gathered(program, term).is_some())
        && (parts.contains(a) || parts.contains(b))
    {
        return vec![(*a, 1.0), (*b, -1.0)];
    }
    vec![(part, 1.0)]
}

/// Moves a message's last linear map after the sum of the messages.
fn past_sum(rewriter: &mut Rewriter, node: &Node, planning: &Planning) -> Result<Option<Value>> {
    let Op::Scatter { ref graph, reduce, messages } = node.op else { return Ok(None) };
    let (product, bias) = match rewriter.sole_op(messages) {
        Some(Op::Map(product, map)) if map.expr == X + Y && rewriter.program.is_row(map.operands[0]) => {
            (product, Some(map.operands[0]))
        }
        _ => (messages, None),
    };
    let Some(Op::MatMul(x, weights)) = rewriter.sole_op(product).filter(|_| reduce.is_linear()) else {
        return Ok(None);
    };
    if planning.rows(&node.rows)? >= planning.rows(&graph.edges())? {
        return Ok(None);
    }
    let program = &mut rewriter.program;
    let summed = program.scatter(graph, reduce, x);
    let mapped = program.matmul(summed, weights);
    Ok(Some(bias.map_or(mapped, |bias| {
        let degree = program.degree(graph);
        let degree = program.spread(degree, node.width);
        let times = if reduce == Reduce::Sum { Expr::Operand(2) } else { Expr::Operand(2).join(Binary::Min, 1.0) };
        program.map(mapped, &[bias, degree], X + Y * times)
    })))
}
