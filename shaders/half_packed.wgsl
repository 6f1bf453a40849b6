// Half storage on any adapter, two values to a word.

alias Half = vec2<u32>;

fn from_half(stored: Half) -> vec4<f32> {
    return vec4(unpack2x16float(stored.x), unpack2x16float(stored.y));
}

fn to_half(value: vec4<f32>) -> Half {
    return vec2(pack2x16float(value.xy), pack2x16float(value.zw));
}
