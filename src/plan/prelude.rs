//! The text that goes before a kernel: what an override cannot express.
//!
//! It is made of types and numbers alone. No name or text of a user's reaches a shader.

use crate::ir::Expr;
use crate::kernels::{Capabilities, Launch, Shader, source};

/// Kernels keep their own bindings below this.
const FIRST_OPERAND_BINDING: usize = 12;

pub struct Operand {
    pub half: bool,
    /// Whether it is one row that stands for all.
    pub is_row: bool,
}

/// How a stage's values are stored, and its epilogue.
#[derive(Default)]
pub struct Prelude {
    pub half_x: bool,
    pub half_y: bool,
    pub half_out: bool,
    /// Whether it reduces to a maximum or a minimum.
    pub is_extreme: bool,
    pub expr: Option<Expr>,
    pub operands: Vec<Operand>,
    pub formula: Option<FormulaText>,
}

pub struct FormulaText {
    pub text: String,
    pub expr: Expr,
    /// Whether any term is stored in half precision.
    pub half: bool,
}

pub fn operand_name(index: usize) -> String {
    format!("operand{}", index + 1)
}

pub fn stored_type(half: bool) -> &'static str {
    if half { "Half" } else { "vec4<f32>" }
}

pub fn converted(half: bool, function: &str, value: &str) -> String {
    if half { format!("{function}({value})") } else { value.to_owned() }
}

impl Prelude {
    pub fn shader(&self, launch: &Launch, device: &Capabilities) -> Shader {
        let is_cooperative = launch.overrides.contains_key("MATRIX");
        let mut text = String::from(if is_cooperative { "enable wgpu_cooperative_matrix;\n" } else { "" });
        let reads_half = self.half_x || self.half_y || self.formula.as_ref().is_some_and(|formula| formula.half);
        if reads_half || self.half_out || self.operands.iter().any(|operand| operand.half) {
            text += if device.native_half { "enable f16;\n" } else { "" };
            text += if device.native_half { source!("half_native") } else { source!("half_packed") }.text;
            text += source!("half_range").text;
        }
        for (alias, name, half) in [("X", "x", self.half_x), ("Y", "y", self.half_y)] {
            let (stored, widened) = (stored_type(half), converted(half, "from_half", "stored"));
            let widened = converted(self.is_extreme, "refusing_nan", &widened);
            text += &format!(
                "alias {alias} = {stored};\nfn widen_{name}(stored: {alias}) -> vec4<f32> {{ return {widened}; }}\n"
            );
        }
        text += source!("launch").text;
        if self.is_extreme || self.formula.is_some() {
            text += source!("extremes").text;
        }
        let mut expressions = self.expr.iter().chain(self.formula.iter().map(|formula| &formula.expr));
        if expressions.any(Expr::calls_functions) {
            text += source!("activations").text;
            text += source!("noise").text;
        }
        text.extend(self.formula.iter().map(|formula| formula.text.as_str()));
        if launch.stores {
            text += &self.epilogue();
        }
        text.extend(launch.sources.iter().map(|source| source.text));
        Shader {
            name: launch.sources.last().map_or("", |source| source.name),
            text,
            overrides: launch.overrides.clone(),
        }
    }

    fn epilogue(&self) -> String {
        let (stored, narrowed) = (stored_type(self.half_out), converted(self.half_out, "checked_half", "value"));
        let mut text = format!("alias Out = {stored};\nfn narrow(value: vec4<f32>) -> Out {{ return {narrowed}; }}\n");
        let mut loads = format!("    let v0 = {};\n", converted(self.is_extreme, "with_infinities", "value"));
        for (index, operand) in self.operands.iter().enumerate() {
            let (name, binding, stored) =
                (operand_name(index), FIRST_OPERAND_BINDING + index, stored_type(operand.half));
            text += &format!("@group(0) @binding({binding}) var<storage, read> {name}: array<{stored}>;\n");
            let element = format!("{name}[{}]", if operand.is_row { "vector" } else { "index" });
            loads += &format!("    let v{} = {};\n", index + 1, converted(operand.half, "from_half", &element));
        }
        let expr = self.expr.as_ref().unwrap_or(&Expr::Operand(0));
        text += &format!(
            "fn epilogue(value: vec4<f32>, index: u32, vector: u32) -> vec4<f32> {{\n{loads}    return {expr};\n}}\n"
        );
        text + source!("store").text
    }
}
