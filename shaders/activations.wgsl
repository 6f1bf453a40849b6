// The functions that epilogues call. None lets `exp` overflow, and each stays accurate near zero.

fn below_zero(x: vec4<f32>, value: vec4<f32>) -> vec4<f32> {
    return select(x, value, x < vec4(0.0));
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
    return -sign(x) * below / (below + 2.0);
}

fn silu(x: vec4<f32>) -> vec4<f32> {
    return x * sigmoid(x);
}

// With the error function of Abramowitz and Stegun, 7.1.26.
fn gelu(x: vec4<f32>) -> vec4<f32> {
    let z = min(abs(x) * 0.70710678, vec4(10.0));
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * decay(-z * z);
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
    return select(relu(x) + 2.0 * s * series, x, x > vec4(threshold));
}
