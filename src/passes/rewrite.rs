//! The walk that every pass shares: copy the program, letting a rule replace each operation.

use crate::error::Result;
use crate::ir::{Node, Op, Program, Value};

/// The program so far.
pub struct Rewriter {
    pub program: Program,
    /// How often each value will be read. A value that a rule pushed on the way is read once.
    uses: Vec<usize>,
}

impl Rewriter {
    /// The value's node, if only the operation at hand reads it, so that absorbing it repeats no work.
    pub fn sole(&self, value: Value) -> Option<Node> {
        (self.uses.get(value.0).copied().unwrap_or(1) == 1).then(|| self.program[value].clone())
    }

    /// The value's operation, if it is read once and nothing is fused into it.
    pub fn sole_op(&self, value: Value) -> Option<Op> {
        self.sole(value).filter(|node| node.epilogue.is_none()).map(|node| node.op)
    }

    pub fn push(&mut self, node: Node) -> Value {
        self.program.nodes.push(node);
        self.program.last()
    }
}

/// `rule` sees each node with its operands renamed, and gives its replacement or `None` to keep it.
pub fn rewrite(
    program: &Program,
    mut rule: impl FnMut(&mut Rewriter, &Node) -> Result<Option<Value>>,
) -> Result<Program> {
    let blank = Program { requirements: program.requirements.clone(), ..Program::default() };
    let mut rewriter = Rewriter { program: blank, uses: Vec::new() };
    let mut renamed: Vec<Value> = Vec::new();
    for (node, uses) in program.nodes.iter().zip(program.use_counts()) {
        let mut node = node.clone();
        node.operands_mut().into_iter().for_each(|value| *value = renamed[value.0]);
        rewriter.program.layer = node.layer.clone();
        let before = rewriter.program.nodes.len();
        let value = match rule(&mut rewriter, &node)? {
            Some(value) => value,
            None => rewriter.push(node),
        };
        rewriter.uses.resize(before, 1);
        rewriter.uses.resize(rewriter.program.nodes.len(), 0);
        for pushed in &rewriter.program.nodes[before..] {
            pushed
                .operands()
                .iter()
                .filter(|operand| operand.0 >= before)
                .for_each(|operand| rewriter.uses[operand.0] += 1);
        }
        rewriter.uses[value.0] += uses;
        renamed.push(value);
    }
    let outputs: Vec<_> = program.outputs().iter().map(|output| renamed[output.0]).collect();
    let rewritten = rewriter.program.keeping(&outputs);
    rewritten.verify()?;
    Ok(rewritten)
}
