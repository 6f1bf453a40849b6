//! Functions without branches or library calls, so that loops over them vectorise. They propagate NaN.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LOG2_E};

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for coefficient in &highest_first[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// `(exp(x) - 1) / x` near zero.
#[inline(always)]
fn exp_series(x: f32) -> f32 {
    polynomial(x, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0])
}

/// Returns zero below -80, which keeps subnormal numbers out of later products.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 · 2²³ rounds to a whole number and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let bounded = x.clamp(-80.0, 88.0);
    let shifted = bounded * LOG2_E + ROUNDER;
    let whole = shifted - ROUNDER;
    // ln 2 in two parts, the first of which multiplies exactly.
    let rest = bounded - whole * (355.0 / 512.0) + whole * 2.121_944_4e-4;
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -80.0 { 0.0 } else { (1.0 + rest * exp_series(rest)) * power }
}

#[inline(always)]
pub fn exp_m1(x: f32) -> f32 {
    let (near, far) = (x * exp_series(x), exp(x) - 1.0);
    if x.abs() < 0.25 { near } else { far }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let below = exp_m1(-2.0 * x.abs());
    (below / (below + 2.0)).copysign(x)
}

/// After Abramowitz and Stegun, 4.4.49, which holds up to 1. Past that it is taken of the reciprocal.
#[inline(always)]
pub fn atan(x: f32) -> f32 {
    const SERIES: [f32; 9] = [
        0.002_866_225_7,
        -0.016_165_737,
        0.042_909_615,
        -0.075_289_64,
        0.106_562_64,
        -0.142_089,
        0.199_935_51,
        -0.333_331_45,
        1.0,
    ];
    let is_large = x.abs() > 1.0;
    let small = if is_large { x.abs().recip() } else { x.abs() };
    let angle = small * polynomial(small * small, SERIES);
    (if is_large { FRAC_PI_2 - angle } else { angle }).copysign(x)
}

/// Half of `1 - erf(|x|)`, after Abramowitz and Stegun, 7.1.26.
#[inline(always)]
fn normal_tail(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.327_591_1 * x.abs());
    0.5 * t * polynomial(t, [1.061_405_4, -1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6]) * exp(-x * x)
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    if x == 0.0 { x } else { (1.0 - 2.0 * normal_tail(x)).copysign(x) }
}

#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let tail = normal_tail(x * FRAC_1_SQRT_2);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// `exp` over the whole range. It multiplies two halves, so that it overflows and underflows where it should.
#[inline(always)]
pub fn exp_full_range(x: f32) -> f32 {
    exp(0.5 * x) * exp(0.5 * x)
}

/// Returns `sin(x + half_turns · π)`.
#[inline(always)]
pub fn shifted_sine(x: f32, half_turns: f64) -> f32 {
    let turned = f64::from(x) * std::f64::consts::FRAC_1_PI + half_turns;
    let whole = turned.round_ties_even();
    let rest = ((turned - whole) * std::f64::consts::PI) as f32;
    let series = [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    rest * polynomial(rest * rest, series) * if (0.5 * whole).floor() == 0.5 * whole { 1.0 } else { -1.0 }
}

#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(1.595_769 * (x + 0.044715 * x * x * x))
}

#[inline(always)]
pub fn softplus(x: f32) -> f32 {
    // ln(1 + u) = 2 atanh(u / (2 + u)), whose series converges fast for u up to 1.
    let u = exp(-x.abs());
    let s = u / (2.0 + u);
    let series = polynomial(s * s, [1.0 / 13.0, 1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 0.2, 1.0 / 3.0, 1.0]);
    (if x < 0.0 { 0.0 } else { x }) + 2.0 * s * series
}
