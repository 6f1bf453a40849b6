// Drivers differ on values that half precision cannot hold, so those fail the run.

fn checked_half(value: vec4<f32>) -> Half {
    if any(abs(value) > vec4(65504.0)) {
        scratch.fault = OVERFLOWED_HALF;
    }
    return to_half(nearest_half(value));
}

// Rounds to nearest even, after which the conversion is exact. Its own rounding is the driver's choice, and
// Direct3D truncates.
fn nearest_half(value: vec4<f32>) -> vec4<f32> {
    let bits = bitcast<vec4<u32>>(value);
    let normal = bitcast<vec4<f32>>((bits + 0xfffu + ((bits >> vec4(13u)) & vec4(1u))) & vec4(0xffffe000u));
    let subnormal = round(value * 0x1p24f) * 0x1p-24f;
    return select(select(normal, subnormal, abs(value) < vec4(0x1p-14f)), value, nan_mask(value));
}
