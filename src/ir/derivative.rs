//! The chain rule for scalar expressions. At a kink it takes the side that PyTorch does.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use super::{Binary, Expr, Unary};

impl Expr {
    /// `gradient` times the derivative by an operand, unless that is zero everywhere.
    ///
    /// Where it can, it reads a function's result and not its argument, which then need not be kept.
    pub fn pullback(&self, operand: usize, gradient: Self) -> Option<Self> {
        match self {
            _ if self.uses(operand) == 0 => None,
            Self::Operand(_) | Self::Constant(_) => Some(gradient),
            Self::Unary(Unary::Relu, x) => Some(x.pullback(operand, gradient)?.only_where(is_positive(self))),
            Self::Unary(function, x) => x.pullback(operand, gradient * function.slope(x, self)?),
            Self::Binary(operator, a, b) => match operator.pullbacks(operand, [a, b], self, gradient) {
                [Some(a), Some(b)] => Some(a + b),
                [a, b] => a.or(b),
            },
        }
    }

    /// With `new` in place of each subtree that equals `old`.
    pub fn replacing(&self, old: &Self, new: &Self) -> Self {
        match self {
            _ if self == old => new.clone(),
            Self::Unary(function, x) => x.replacing(old, new).apply(*function),
            Self::Binary(operator, a, b) => a.replacing(old, new).join(*operator, b.replacing(old, new)),
            _ => self.clone(),
        }
    }

    /// A guard goes outside the derivative of what it guards, which may not be finite there.
    fn only_where(self, condition: Self) -> Self {
        self.join(Binary::Where, condition)
    }
}

fn is_positive(x: &Expr) -> Expr {
    Expr::from(0.0).join(Binary::Less, x.clone())
}

fn one_minus(x: Expr) -> Expr {
    Expr::from(1.0) - x
}

impl Unary {
    /// The derivative at `argument`, where the function gives `result`.
    fn slope(self, argument: &Expr, result: &Expr) -> Option<Expr> {
        let (x, y, bell) = (
            || argument.clone(),
            || result.clone(),
            |x: Expr, scale: f64| (x.apply(Self::Square) * -scale).apply(Self::Exp),
        );
        Some(match self {
            Self::Relu => is_positive(result),
            Self::LeakyRelu(slope) => is_positive(if slope > 0.0 { result } else { argument }) * (1.0 - slope) + slope,
            Self::Elu(scale) if scale > 0.0 => is_positive(result).choose(1.0, y() + scale),
            Self::Elu(scale) => is_positive(argument).choose(1.0, y() + scale),
            Self::Sigmoid => y() * one_minus(y()),
            Self::Tanh => one_minus(y().apply(Self::Square)),
            Self::Silu => x().apply(Self::Sigmoid) * (x() * (x() * -1.0).apply(Self::Sigmoid) + 1.0),
            Self::Gelu => {
                ((x() * FRAC_1_SQRT_2).apply(Self::Erf) + 1.0) * 0.5 + x() * bell(x(), 0.5) * (FRAC_2_PI.sqrt() / 2.0)
            }
            Self::GeluTanh => {
                // Beyond this it is saturated, and the powers could overflow.
                let x = || x().join(Binary::Max, -20.0).join(Binary::Min, 20.0);
                let cubic = |scale: f64| x() * (x().apply(Self::Square) * scale + 1.0) * (2.0 * FRAC_2_PI.sqrt());
                let gate = cubic(0.044715).apply(Self::Sigmoid);
                gate.clone() * (one_minus(gate) * cubic(3.0 * 0.044715) + 1.0)
            }
            Self::Softplus(threshold) => {
                x().apply(Self::Sigmoid).join(Binary::Max, Expr::from(threshold).join(Binary::Less, x()))
            }
            // Zero at zero, as for torch's norms, so that a distance of nothing has a gradient.
            Self::Sqrt => y().inverse_or_zero() * 0.5,
            Self::Square => x() * 2.0,
            Self::Abs => is_positive(argument) - x().join(Binary::Less, 0.0),
            Self::Exp => y(),
            Self::Log => Expr::from(1.0) / x(),
            Self::Sin => x().apply(Self::Cos),
            Self::Cos => x().apply(Self::Sin) * -1.0,
            Self::Atan => Expr::from(1.0) / (x().apply(Self::Square) + 1.0),
            Self::Erf => bell(x(), 1.0) * FRAC_2_SQRT_PI,
            Self::Floor | Self::IsInfinite | Self::IsNan | Self::Detach => return None,
        })
    }
}

impl Binary {
    fn pullbacks(self, operand: usize, [a, b]: [&Expr; 2], result: &Expr, gradient: Expr) -> [Option<Expr>; 2] {
        let g = || gradient.clone();
        let both = |to_a: Expr, to_b: Expr| [a.pullback(operand, to_a), b.pullback(operand, to_b)];
        match self {
            Self::Add => both(g(), g()),
            Self::Sub => both(g(), g() * -1.0),
            Self::Mul => both(g() * b.clone(), g() * a.clone()),
            Self::Div => both(g() / b.clone(), g() * (result.clone() / b.clone()) * -1.0),
            Self::Max | Self::Min => [(a, b), (b, a)].map(|(own, other)| {
                // A tie is shared, but a clamp keeps nothing for its bound.
                let share = match other {
                    Expr::Constant(_) => g(),
                    _ => g() * one_minus(own.clone().join(Self::Equal, other.clone()) * 0.5),
                };
                let loses = if self == Self::Max { [own, other] } else { [other, own] };
                Some(
                    own.pullback(operand, share)?
                        .only_where(one_minus(loses[0].clone().join(Self::Less, loses[1].clone()))),
                )
            }),
            Self::Where => [a.pullback(operand, g()).map(|own| own.only_where(b.clone())), None],
            Self::Less | Self::Equal | Self::Noise => [None, None],
        }
    }
}
