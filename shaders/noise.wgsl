// Random numbers for dropout.

// As `noise` in `src/ir/expr.rs`, bit for bit.
fn noise(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    var bits = (bitcast<vec4<u32>>(a) * 0x9e3779b9u) ^ bitcast<vec4<u32>>(b);
    bits = (bits ^ (bits >> vec4(16u))) * 0x7feb352du;
    bits = (bits ^ (bits >> vec4(15u))) * 0x846ca68bu;
    return (vec4<f32>(bits >> vec4(9u)) + 0.5) * 0x1p-23f;
}
