// Half storage on adapters that have the type.

alias Half = vec4<f16>;

fn from_half(stored: Half) -> vec4<f32> {
    return vec4<f32>(stored);
}

fn to_half(value: vec4<f32>) -> Half {
    return Half(value);
}
