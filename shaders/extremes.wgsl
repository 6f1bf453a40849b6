// What a maximum or minimum over many values needs, since the built-in ones drop a NaN and start from LARGEST.

const NAN_IN_EXTREME: u32 = 5u;

fn refusing_nan(x: vec4<f32>) -> vec4<f32> {
    if any((bitcast<vec4<u32>>(x) & vec4(0x7fffffffu)) > vec4(0x7f800000u)) {
        scratch.fault = NAN_IN_EXTREME;
    }
    return x;
}

// Only infinities leave the starting value standing. The next bit pattern is theirs.
fn with_infinities(x: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) + vec4<u32>(abs(x) == vec4(LARGEST)));
}
