// The functions that expressions call. No activation lets `exp` overflow, and each stays accurate near zero.
// A compiler may turn a comparison into `min`, `max` or its opposite, which differ on NaN, so NaN is told by its bits.

fn keeping_nan(x: vec4<f32>, value: vec4<f32>) -> vec4<f32> {
    return select(value, x, nan_mask(x));
}

// NaN where x is NaN or infinite.
fn if_finite(x: vec4<f32>, value: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(select(vec4(0x7fc00000u), bitcast<vec4<u32>>(value), finite_mask(x)));
}

fn below_zero(x: vec4<f32>, value: vec4<f32>) -> vec4<f32> {
    return keeping_nan(x, select(x, value, x < vec4(0.0)));
}

fn relu(x: vec4<f32>) -> vec4<f32> {
    return below_zero(x, vec4(0.0));
}

fn leaky_relu(x: vec4<f32>, slope: f32) -> vec4<f32> {
    return below_zero(x, x * slope);
}

// exp(x) - 1, for x up to 0.
fn decay_minus_one(x: vec4<f32>) -> vec4<f32> {
    let y = max(x, vec4(-0.25));
    let series = y * (1.0 + y * (0.5 + y * (1.0 / 6.0 + y * (1.0 / 24.0 + y * (1.0 / 120.0 + y / 720.0)))));
    return select(decay(x) - 1.0, series, x > vec4(-0.25));
}

fn elu(x: vec4<f32>, scale: f32) -> vec4<f32> {
    return below_zero(x, scale * decay_minus_one(-abs(x)));
}

fn sigmoid(x: vec4<f32>) -> vec4<f32> {
    let small = decay(-abs(x));
    return select(vec4(1.0), small, x < vec4(0.0)) / (1.0 + small);
}

// The built-in tanh(100) is NaN on SwiftShader.
fn clamped_tanh(x: vec4<f32>) -> vec4<f32> {
    let below = decay_minus_one(-2.0 * abs(x));
    return keeping_nan(x, -sign(x) * below / (below + 2.0));
}

fn silu(x: vec4<f32>) -> vec4<f32> {
    return x * sigmoid(x);
}

// Half of 1 - erf(|x|), after Abramowitz and Stegun, 7.1.26.
fn normal_tail(x: vec4<f32>) -> vec4<f32> {
    let z = min(abs(x), vec4(10.0));
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return 0.5 * series * decay(-z * z);
}

// WGSL lets the built-in be off by 4,096 units. This is Abramowitz and Stegun's 4.4.49, as on the CPU.
fn arctangent(x: vec4<f32>) -> vec4<f32> {
    let is_large = abs(x) > vec4(1.0);
    let small = select(abs(x), 1.0 / max(abs(x), vec4(1.0)), is_large);
    let s = small * small;
    let high = (((0.0028662257 * s - 0.016165737) * s + 0.042909615) * s - 0.07528964) * s + 0.10656264;
    let angle = small * ((((high * s - 0.142089) * s + 0.19993551) * s - 0.33333145) * s + 1.0);
    return keeping_nan(x, sign(x) * select(angle, 1.5707964 - angle, is_large));
}

fn erf(x: vec4<f32>) -> vec4<f32> {
    return keeping_nan(x, sign(x) * (1.0 - 2.0 * normal_tail(x)));
}

fn gelu(x: vec4<f32>) -> vec4<f32> {
    let tail = normal_tail(x * 0.70710678);
    return x * select(1.0 - tail, tail, x < vec4(0.0));
}

fn gelu_tanh(x: vec4<f32>) -> vec4<f32> {
    let y = clamp(x, vec4(-20.0), vec4(20.0));
    return x * sigmoid(1.5957691 * (y + 0.044715 * y * y * y));
}

fn softplus(x: vec4<f32>, threshold: f32) -> vec4<f32> {
    // ln(1 + u) = 2 atanh(u / (2 + u)), whose series converges fast for u up to 1.
    let u = decay(-abs(x));
    let s = u / (2.0 + u);
    let q = s * s;
    let series = 1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q * (1.0 / 11.0 + q / 13.0)))));
    return keeping_nan(x, select(relu(x) + 2.0 * s * series, x, x > vec4(threshold)));
}

fn square(x: vec4<f32>) -> vec4<f32> {
    return x * x;
}

// Told by their bits, since fast math takes every comparison with them for false.
fn is_infinite(x: vec4<f32>) -> vec4<f32> {
    return vec4<f32>(bitcast<vec4<u32>>(abs(x)) == vec4(0x7f800000u));
}

fn is_nan(x: vec4<f32>) -> vec4<f32> {
    return vec4<f32>(nan_mask(x));
}

fn less(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return vec4<f32>((a < b) & !(nan_mask(a) | nan_mask(b)));
}

fn equal(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return vec4<f32>((a == b) & !(nan_mask(a) | nan_mask(b)));
}

fn unless_zero(value: vec4<f32>, test: vec4<f32>) -> vec4<f32> {
    return select(value, vec4(0.0), (test == vec4(0.0)) & !nan_mask(test));
}

// The built-in one is undefined below zero.
fn square_root(x: vec4<f32>) -> vec4<f32> {
    return keeping_nan(x, bitcast<vec4<f32>>(select(bitcast<vec4<u32>>(sqrt(x)), vec4(0x7fc00000u), x < vec4(0.0))));
}

// A compiler folds x * 0 and x - x to 0, x / x to 1 and 0 / x to 0, whatever x is.
fn times_zero(x: vec4<f32>) -> vec4<f32> {
    return if_finite(x, vec4(0.0));
}

fn zero_over(x: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(select(vec4(0u), vec4(0x7fc00000u), (x == vec4(0.0)) | nan_mask(x)));
}

fn over_itself(x: vec4<f32>) -> vec4<f32> {
    return if_finite(x, zero_over(x) + 1.0);
}

// The built-in ones drop a NaN.
fn larger(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return select(select(max(a, b), a, is_nan(a) > vec4(0.0)), b, is_nan(b) > vec4(0.0));
}

fn smaller(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return -larger(-a, -b);
}

fn over_zero(x: vec4<f32>) -> vec4<f32> {
    let infinite = (bitcast<vec4<u32>>(x) & vec4(0x80000000u)) | vec4(0x7f800000u);
    return bitcast<vec4<f32>>(select(infinite, vec4(0x7fc00000u), (x == vec4(0.0)) | (is_nan(x) > vec4(0.0))));
}

// In two halves, so that it overflows and vanishes where it should on any driver.
fn exponential(x: vec4<f32>) -> vec4<f32> {
    let half = exp(0.5 * clamp(x, vec4(-170.0), vec4(170.0)));
    return select(half * half, x, is_nan(x) != vec4(0.0));
}

// The built-in one is undefined at and below zero.
fn logarithm(x: vec4<f32>) -> vec4<f32> {
    let outside = bitcast<vec4<f32>>(select(vec4(0xff800000u), vec4(0x7fc00000u), x < vec4(0.0)));
    return keeping_nan(x, select(select(x, log(x), finite_mask(x)), outside, x <= vec4(0.0)));
}

// An angle in 2^-32 of a turn, less its whole turns, after Payne and Hanek: the fraction of its mantissa times 64 bits
// of 1 / 2π. Subtracting multiples of π in floats would depend on their order, which a compiler may change.
fn turn_of(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    let exponent = max((bits >> 23u) & 0xffu, 118u);
    var inverse = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    let word = (exponent - 118u) / 32u;
    let shift = (exponent - 118u) % 32u;
    let upper = vec2(inverse[word], inverse[word + 1u]) << vec2(shift);
    let window = upper | ((vec2(inverse[word + 1u], inverse[word + 2u]) >> vec2(1u)) >> vec2(31u - shift));
    let mantissa = (bits & 0x7fffffu) | 0x800000u;
    let turn = mantissa * window.x + u32(f32(mantissa) * f32(window.y) * 2.3283064e-10);
    return select(turn, 0u - turn, x < 0.0);
}

// The built-in ones need only be within 5e-4. This is the sine of the angle plus `quarters` quarter turns, 0 or 1.
fn turned_sine(x: vec4<f32>, quarters: u32) -> vec4<f32> {
    let turn = vec4(turn_of(x.x), turn_of(x.y), turn_of(x.z), turn_of(x.w)) + (quarters << 30u);
    // The angle within a quarter turn of zero that has the same sine.
    let folded = select(turn, 0x80000000u - turn, turn + 0x40000000u > vec4(0x80000000u));
    let near_zero = select(x, 1.5707964 - abs(x), quarters == 1u);
    let r = select(vec4<f32>(bitcast<vec4<i32>>(folded)) * 1.4629181e-9, near_zero, abs(x) < vec4(1.0));
    let q = r * r;
    let series = 1.0 / 120.0 + q * (-1.0 / 5040.0 + q * (1.0 / 362880.0 - q / 39916800.0));
    return if_finite(x, r + r * q * (q * series - 1.0 / 6.0));
}

fn sine(x: vec4<f32>) -> vec4<f32> {
    return turned_sine(x, 0u);
}

fn cosine(x: vec4<f32>) -> vec4<f32> {
    return turned_sine(x, 1u);
}
