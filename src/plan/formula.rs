//! A formula as WGSL: `locate` finds a row's operands, and `formula` gives a vector of its values.

use super::Layout;
use crate::ir::{Formula, Index, Term, Window};

const FIRST_SOURCE_BINDING: usize = 20;
const FIRST_TABLE_BINDING: usize = 40;

pub fn source_name(position: usize) -> String {
    format!("term{position}")
}

pub fn table_name(position: usize) -> String {
    format!("table{position}")
}

pub fn wgsl(formula: &Formula, layouts: &[Layout]) -> String {
    let (sources, tables) = (formula.sources(), formula.tables());
    let binding = |number: usize, name: String, element: &str| {
        format!("@group(0) @binding({number}) var<storage, read> {name}: array<{element}>;\n")
    };
    let mut text = String::new();
    for (position, &(value, by_vector)) in sources.iter().enumerate() {
        let element = if by_vector { super::prelude::stored_type(layouts[value.0].half) } else { "f32" };
        text += &binding(FIRST_SOURCE_BINDING + position, source_name(position), element);
    }
    text.extend((0..tables.len()).map(|position| binding(FIRST_TABLE_BINDING + position, table_name(position), "u32")));

    let (mut locate, mut loads) = (String::new(), String::new());
    for (at, term) in formula.terms.iter().enumerate() {
        let (layout, by_vector) = (layouts[term.value.0], term.window.is_aligned());
        let row = match (&term.index, tables.iter().position(|&table| Some(table) == term.index.as_ref())) {
            (None, _) => "row".to_owned(),
            (_, Some(table)) => format!("{}[row]", table_name(table)),
            (Some(Index::All(_)), _) => "0u".to_owned(),
            _ => "own_target".to_owned(),
        };
        let unit = if by_vector { 4 } else { 1 };
        text += &format!("var<private> start{at}: u32;\n");
        locate += &format!("    start{at} = {row} * {}u + {}u;\n", layout.stride / unit, term.window.first / unit);
        let source = source_name(sources.iter().position(|&held| held == (term.value, by_vector)).unwrap_or(0));
        loads += &load(term, at, &source, layout.half, formula.width);
    }
    let expr = &formula.expr;
    format!(
        "{text}fn locate(row: u32, own_target: u32) {{\n{locate}}}\n\
         fn formula(vector: u32) -> vec4<f32> {{\n{loads}    return {expr};\n}}\n"
    )
}

/// Declares the term's vector. Outside its window a subtraction wraps round, and `min` keeps the read inside.
fn load(term: &Term, number: usize, source: &str, half: bool, width: usize) -> String {
    let Window { at, count, repeat, .. } = term.window;
    let (mut text, element) = (String::new(), |part: &str| format!("{source}[start{number} + c{number}.{part}]"));
    let mut value = if term.window.is_aligned() {
        let stored = match count == width {
            true => format!("{source}[start{number} + vector]"),
            false => format!("{source}[start{number} + min(vector - {}u, {}u)]", at / 4, count.div_ceil(4) - 1),
        };
        super::prelude::converted(half, "from_half", &stored)
    } else {
        text += &format!("    let c{number} = min(columns_of(vector) - {at}u, vec4({}u)) / {repeat}u;\n", count - 1);
        match repeat == count || repeat.is_multiple_of(4) && at.is_multiple_of(4) {
            true => format!("vec4({})", element("x")),
            false => format!("vec4({})", ["x", "y", "z", "w"].map(element).join(", ")),
        }
    };
    if count < width {
        value = format!("select(vec4(0f), {value}, (columns_of(vector) - {at}u) < vec4({count}u))");
    }
    text + &format!("    let v{number} = {value};\n")
}
