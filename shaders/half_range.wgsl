// Drivers differ on values that half precision cannot hold, so those fail the run.

fn checked_half(value: vec4<f32>) -> Half {
    if any(abs(value) > vec4(65504.0)) {
        scratch.fault = OVERFLOWED_HALF;
    }
    return to_half(value);
}
