//! Scalar expressions: activations, element-wise layers and fused epilogues.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Relu,
    /// With the slope below zero.
    LeakyRelu(f64),
    /// With the scale below zero.
    Elu(f64),
    Sigmoid,
    Tanh,
    Silu,
    Gelu,
    GeluTanh,
    /// With the threshold above which it is the identity.
    Softplus(f64),
    Sqrt,
    Square,
    Abs,
    Floor,
    Exp,
    Log,
    Sin,
    Cos,
    Atan,
    Erf,
    /// Tests give 1 or 0.
    IsInfinite,
    IsNan,
    /// The identity, through which no gradient passes.
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Less,
    Equal,
    /// The first where the second is not zero, and otherwise zero, even if the first is not finite.
    Where,
    /// See [`noise`].
    Noise,
}

/// A number between 0 and 1 that looks random, and depends only on the bits of two keys.
#[inline(always)]
pub fn noise(a: f32, b: f32) -> f32 {
    let mut bits = a.to_bits().wrapping_mul(0x9e37_79b9) ^ b.to_bits();
    bits = (bits ^ bits >> 16).wrapping_mul(0x7feb_352d);
    bits = (bits ^ bits >> 15).wrapping_mul(0x846c_a68b);
    ((bits >> 9) as i32 as f32 + 0.5) / (1 << 23) as f32
}

/// The low 30 bits of a number as a key. It is a normal float, whose bits any device keeps.
pub fn key_of(number: usize) -> f32 {
    f32::from_bits(0x2000_0000 + (number as u32 & 0x3fff_ffff))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// The matching element of a numbered operand.
    Operand(usize),
    Constant(f64),
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<Expr>, Box<Expr>),
}

impl Expr {
    pub fn apply(self, function: Unary) -> Self {
        Self::Unary(function, Box::new(self))
    }

    pub fn join(self, operator: Binary, other: impl Into<Self>) -> Self {
        Self::Binary(operator, Box::new(self), Box::new(other.into()))
    }

    /// `then` where this is not zero, and elsewhere `otherwise`.
    pub fn choose(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        then.into().join(Binary::Where, self.clone())
            + otherwise.into().join(Binary::Where, self.join(Binary::Equal, 0.0))
    }

    /// One over this, or zero where this is.
    pub fn inverse_or_zero(self) -> Self {
        (Self::from(1.0) / self.clone()).join(Binary::Where, self)
    }

    /// Replaces each operand by the expression that `with` gives for it.
    pub fn substitute(&self, with: &impl Fn(usize) -> Self) -> Self {
        match self {
            Self::Operand(operand) => with(*operand),
            Self::Constant(_) => self.clone(),
            Self::Unary(function, x) => x.substitute(with).apply(*function),
            Self::Binary(operator, a, b) => a.substitute(with).join(*operator, b.substitute(with)),
        }
    }

    /// With what does not depend on an operand worked out.
    pub fn folded(&self) -> Self {
        match self {
            _ if self.count(&|node| matches!(node, Self::Operand(_))) == 0 => self.evaluate(&|_| 0.0).into(),
            Self::Unary(function, x) => x.folded().apply(*function),
            Self::Binary(operator, a, b) => a.folded().join(*operator, b.folded()),
            _ => self.clone(),
        }
    }

    /// Zero with this chance, as the two keys decide, and otherwise scaled to keep its mean.
    pub fn dropped(self, chance: f64, [a, b]: [Self; 2]) -> Self {
        let scale = if chance < 1.0 { 1.0 / (1.0 - chance) } else { 0.0 };
        (self * scale).join(Binary::Where, Self::from(chance).join(Binary::Less, a.join(Binary::Noise, b)))
    }

    /// Whether it is operand 0, [dropped](Self::dropped) by operands 1 and 2.
    pub fn is_dropout(&self) -> bool {
        self.dropout_chance().is_some()
    }

    pub fn dropout_chance(&self) -> Option<f64> {
        let Self::Binary(Binary::Where, _, test) = self else { return None };
        let Self::Binary(Binary::Less, chance, _) = &**test else { return None };
        let Self::Constant(chance) = **chance else { return None };
        (*self == Self::Operand(0).dropped(chance, [1, 2].map(Self::Operand))).then_some(chance)
    }

    /// How many nodes of the tree satisfy `test`.
    pub fn count(&self, test: &impl Fn(&Self) -> bool) -> usize {
        usize::from(test(self))
            + match self {
                Self::Operand(_) | Self::Constant(_) => 0,
                Self::Unary(_, x) => x.count(test),
                Self::Binary(_, a, b) => a.count(test) + b.count(test),
            }
    }

    pub fn uses(&self, operand: usize) -> usize {
        self.count(&|node| *node == Self::Operand(operand))
    }

    /// For arithmetic that a shader's compiler would simplify as if there were no NaN or infinity: the WGSL function
    /// that is called in its place, and that function's argument.
    fn unsimplified(&self) -> Option<(&'static str, &Self)> {
        let Self::Binary(operator, a, b) = self else { return None };
        let is_zero = |side: &Self| matches!(*side, Self::Constant(zero) if zero as f32 == 0.0);
        match operator {
            Binary::Div if is_zero(b) => Some(("over_zero", a)),
            Binary::Div if is_zero(a) => Some(("zero_over", b)),
            Binary::Div if a == b => Some(("over_itself", a)),
            Binary::Mul if is_zero(a) => Some(("times_zero", b)),
            Binary::Mul if is_zero(b) => Some(("times_zero", a)),
            Binary::Sub if a == b => Some(("times_zero", a)),
            _ => None,
        }
    }

    /// Whether its WGSL needs `shaders/activations.wgsl`.
    pub fn calls_functions(&self) -> bool {
        let calls = |node: &Self| match node {
            Self::Operand(_) | Self::Constant(_) => false,
            Self::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, ..) => node.unsimplified().is_some(),
            Self::Unary(..) | Self::Binary(..) => true,
        };
        self.count(&calls) > 0
    }

    /// The exact meaning, in `f64`.
    pub fn evaluate(&self, operand: &impl Fn(usize) -> f64) -> f64 {
        match self {
            Self::Operand(index) => operand(*index),
            Self::Constant(value) => *value,
            Self::Unary(function, x) => function.evaluate(x.evaluate(operand)),
            Self::Binary(operator, a, b) => operator.evaluate(a.evaluate(operand), b.evaluate(operand)),
        }
    }
}

impl Unary {
    pub(super) fn evaluate(self, x: f64) -> f64 {
        let below_zero = |value: f64| if x < 0.0 { value } else { x };
        match self {
            Self::Relu => below_zero(0.0),
            Self::LeakyRelu(slope) => below_zero(slope * x),
            Self::Elu(scale) => below_zero(scale * x.exp_m1()),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Silu => x / (1.0 + (-x).exp()),
            Self::Gelu => 0.5 * x * libm::erfc(-x / std::f64::consts::SQRT_2),
            Self::GeluTanh => {
                let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
                0.5 * x * (1.0 + inner.tanh())
            }
            Self::Softplus(threshold) if x > threshold => x,
            Self::Softplus(_) => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            Self::Sqrt => x.sqrt(),
            Self::Square => x * x,
            Self::Abs => x.abs(),
            Self::Floor => x.floor(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Atan => x.atan(),
            Self::Erf => libm::erf(x),
            Self::IsInfinite => x.is_infinite().into(),
            Self::IsNan => x.is_nan().into(),
            Self::Detach => x,
        }
    }

    /// The function's name in `shaders/activations.wgsl`, and its second argument.
    fn wgsl(self) -> (&'static str, Option<f64>) {
        match self {
            Self::Relu => ("relu", None),
            Self::LeakyRelu(slope) => ("leaky_relu", Some(slope)),
            Self::Elu(scale) => ("elu", Some(scale)),
            Self::Sigmoid => ("sigmoid", None),
            Self::Tanh => ("clamped_tanh", None),
            Self::Silu => ("silu", None),
            Self::Gelu => ("gelu", None),
            Self::GeluTanh => ("gelu_tanh", None),
            Self::Softplus(threshold) => ("softplus", Some(threshold)),
            Self::Sqrt => ("square_root", None),
            Self::Square => ("square", None),
            Self::Abs => ("abs", None),
            Self::Floor => ("floor", None),
            Self::Exp => ("exponential", None),
            Self::Log => ("logarithm", None),
            Self::Sin => ("sine", None),
            Self::Cos => ("cosine", None),
            Self::Atan => ("arctangent", None),
            Self::Erf => ("erf", None),
            Self::IsInfinite => ("is_infinite", None),
            Self::IsNan => ("is_nan", None),
            Self::Detach => ("", None),
        }
    }
}

impl Binary {
    pub(super) fn evaluate(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Max | Self::Min if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::Less => (a < b).into(),
            Self::Equal => (a == b).into(),
            Self::Where if b == 0.0 => 0.0,
            Self::Where => a,
            Self::Noise => noise(a as f32, b as f32).into(),
        }
    }
}

/// WGSL on `vec4<f32>` values, with operand `i` named `vi`.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((function, argument)) = self.unsimplified() {
            return write!(f, "{function}({argument})");
        }
        match self {
            Self::Operand(index) => write!(f, "v{index}"),
            Self::Constant(value) => write!(f, "vec4({:e}f)", *value as f32),
            Self::Unary(function, x) => match function.wgsl() {
                (name, Some(argument)) => write!(f, "{name}({x}, {:e}f)", argument as f32),
                (name, None) => write!(f, "{name}({x})"),
            },
            Self::Binary(operator, a, b) => match operator {
                Binary::Add => write!(f, "({a} + {b})"),
                Binary::Sub => write!(f, "({a} - {b})"),
                Binary::Mul => write!(f, "({a} * {b})"),
                Binary::Div => write!(f, "({a} / {b})"),
                Binary::Max => write!(f, "larger({a}, {b})"),
                Binary::Min => write!(f, "smaller({a}, {b})"),
                Binary::Less => write!(f, "less({a}, {b})"),
                Binary::Equal => write!(f, "equal({a}, {b})"),
                Binary::Noise => write!(f, "noise({a}, {b})"),
                Binary::Where => write!(f, "unless_zero({a}, {b})"),
            },
        }
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Self {
        Self::Constant(value)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<T: Into<Expr>> std::ops::$name<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.join(Binary::$name, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
