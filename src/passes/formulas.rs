//! Gathers, slices, spreads and concatenations become ways of reading an operand, and a pointwise message
//! becomes part of its traversal, so that none of them is stored.

use super::fuse::MAX_EXPRESSION;
use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{Expr, Formula, Index, Node, Op, Pointwise, Program, Sink, Term, Value, Window};

/// The most terms in a formula. The CPU keeps a block of each term in its first-level cache.
pub const MAX_TERMS: usize = 10;

/// The buffers that are left of WebGPU's 8, after the scratch, the output and a traversal's pieces.
pub fn spare_bindings(formula: &Formula) -> Option<usize> {
    let own = if matches!(formula.sink, Sink::Scatter(..)) { 3 } else { 2 };
    8usize.checked_sub(own + formula.bindings())
}

fn fits(formula: &Formula) -> bool {
    spare_bindings(formula).is_some()
        && formula.terms.len() <= MAX_TERMS
        && formula.expr.count(&|_| true) <= MAX_EXPRESSION
}

pub fn form(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let program = &rewriter.program;
        let view = |x: Value, change: &dyn Fn(Term) -> Option<Term>| {
            let changed = term_of(program, x).and_then(change).or_else(|| change(stored(program, x)));
            changed.map(|term| Formula::of(term, node.width))
        };
        let formula = match &node.op {
            Op::Gather(index, x) => view(*x, &|term| gathered(term, index)),
            Op::Slice(x, first) => view(*x, &|term| {
                let window = Window { first: term.window.first + first, count: node.width, ..term.window };
                (window.repeat == 1).then_some(Term { window, ..term })
            }),
            Op::Spread(x) => view(*x, &|term| {
                let repeat = term.window.repeat * (node.width / term.window.count);
                Some(Term { window: Window { count: node.width, repeat, ..term.window }, ..term })
            }),
            Op::Concat(parts) => return Ok(Some(concat(rewriter, node, parts))),
            Op::Fold(reduce, x) => Some(inlined(rewriter, &Expr::Operand(0), &[*x], Sink::Fold(*reduce))),
            Op::Scatter { graph, reduce, messages } => {
                Some(inlined(rewriter, &Expr::Operand(0), &[*messages], Sink::Scatter(graph.clone(), *reduce)))
            }
            Op::Map(x, map) => {
                let formula = inlined(rewriter, &map.expr, &[&[*x][..], &map.operands].concat(), Sink::Store);
                let op = as_map(program, &formula, node).unwrap_or(Op::Formula(formula));
                return Ok(Some(rewriter.push(Node { op, ..node.clone() })));
            }
            _ => None,
        };
        Ok(formula.map(|formula| rewriter.push(Node { op: Op::Formula(formula), ..node.clone() })))
    })
}

fn stored(program: &Program, value: Value) -> Term {
    Term { value, index: None, window: Window::whole(program[value].width) }
}

/// Returns `value` as a term: a way of reading another value, which costs nothing to repeat.
fn term_of(program: &Program, value: Value) -> Option<Term> {
    match &program[value].op {
        Op::Formula(Formula { expr: Expr::Operand(0), terms, sink: Sink::Store, .. }) => Some(terms[0].clone()),
        _ => None,
    }
}

fn gathered(term: Term, index: &Index) -> Option<Term> {
    let index = match &term.index {
        None => index.clone(),
        Some(inner @ Index::All(_)) => index.then(inner),
        Some(inner) if index.domain().search().is_none() && inner.domain().search().is_none() => index.then(inner),
        Some(_) => return None,
    };
    Some(Term { index: Some(index), ..term })
}

/// An expression, and the terms that its operands stand for.
type ExprWithTerms = (Expr, Vec<Term>);

/// Builds the formula for `expr` of `operands`, inlining as many of their producers as one kernel can bind.
fn inlined(rewriter: &Rewriter, expr: &Expr, operands: &[Value], sink: Sink) -> Formula {
    let (program, first) = (&rewriter.program, &rewriter.program[operands[0]]);
    let plain = |&value: &Value| {
        let index = (program[value].rows != first.rows).then(|| Index::All(first.rows.clone()));
        Term { index, ..stored(program, value) }
    };
    let build = |readings: &[ExprWithTerms]| {
        let mut terms: Vec<Term> = Vec::new();
        for term in readings.iter().flat_map(|(_, terms)| terms) {
            terms.extend(Some(term).filter(|term| !terms.contains(term)).cloned());
        }
        let place = |term: &Term| Expr::Operand(terms.iter().position(|held| held == term).unwrap_or(0));
        let expr = expr.substitute(&|at| readings[at].0.substitute(&|inner| place(&readings[at].1[inner])));
        Formula { expr, terms, width: first.width, sink: sink.clone() }
    };
    let mut readings: Vec<ExprWithTerms> =
        operands.iter().map(|value| (Expr::Operand(0), vec![plain(value)])).collect();
    let inner = |&operand: &Value| match (term_of(program, operand), rewriter.sole_op(operand)) {
        // A broadcast row is computed once, and so is not inlined.
        _ if program[operand].rows != first.rows => None,
        (Some(term), _) => Some((Expr::Operand(0), vec![term])),
        (_, Some(Op::Formula(Formula { expr, terms, sink: Sink::Store, .. }))) => Some((expr, terms)),
        (_, Some(Op::Map(x, map))) => Some((map.expr, [&[x][..], &map.operands].concat().iter().map(plain).collect())),
        _ => None,
    };
    // Operands that share their sources can fit together where no one of them fits first.
    let whole =
        build(&Vec::from_iter(operands.iter().zip(&readings).map(|(own, plain)| inner(own).unwrap_or(plain.clone()))));
    if fits(&whole) {
        return whole;
    }
    for (at, inner) in operands.iter().map(inner).enumerate() {
        let Some(inner) = inner else { continue };
        let before = std::mem::replace(&mut readings[at], inner);
        if !fits(&build(&readings)) {
            readings[at] = before;
        }
    }
    build(&readings)
}

/// A formula that reads its operands unchanged stays a `Map`, which a producer can take as its epilogue.
fn as_map(program: &Program, formula: &Formula, node: &Node) -> Option<Op> {
    let lies_so = |term: &Term| {
        let rows_do = term.index.is_none() || matches!(term.index, Some(Index::All(_))) && program.is_row(term.value);
        rows_do && term.window == Window::whole(node.width) && program[term.value].width == node.width
    };
    let values: Vec<_> = formula.terms.iter().map(|term| term.value).collect();
    (formula.terms.iter().all(lies_so) && formula.terms[0].index.is_none())
        .then(|| Op::Map(values[0], Pointwise { expr: formula.expr.clone(), operands: values[1..].to_vec() }))
}

/// The sum of the parts, each of which is zero outside its own columns. If one kernel cannot bind all the parts,
/// several are used.
fn concat(rewriter: &mut Rewriter, node: &Node, parts: &[Value]) -> Value {
    let summed = |terms: &[Term]| {
        let expr = (1..terms.len()).fold(Expr::Operand(0), |sum, at| sum + Expr::Operand(at));
        let width = terms.iter().map(|term| term.window.count).sum();
        Formula { expr, terms: terms.to_vec(), width, sink: Sink::Store }
    };
    let store = |rewriter: &mut Rewriter, formula: Formula| {
        rewriter.push(Node { width: formula.width, op: Op::Formula(formula), ..node.clone() })
    };
    let (mut groups, mut terms) = (Vec::new(), Vec::new());
    for &part in parts {
        let term = term_of(&rewriter.program, part).unwrap_or_else(|| stored(&rewriter.program, part));
        let at = terms.last().map_or(0, |last: &Term| last.window.at + last.window.count);
        terms.push(Term { window: Window { at, ..term.window }, ..term.clone() });
        if !fits(&summed(&terms)) {
            groups.push(store(rewriter, summed(&terms[..terms.len() - 1])));
            terms = vec![term];
        }
    }
    groups.push(store(rewriter, summed(&terms)));
    if let [whole] = groups[..] { whole } else { concat(rewriter, node, &groups) }
}
