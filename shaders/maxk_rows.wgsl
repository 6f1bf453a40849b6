// What MaxK's backward kernels share: compact rows that keep their columns, and get new values.

override FOURS: u32 = COLUMNS_AT / 4u;

struct Params {
    groups: u32,
    count: u32,
    weight_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<vec4<u32>>;
@group(0) @binding(6) var<storage, read> kept: array<vec4<u32>>;

// The columns never take more vectors than the values do.
fn write_four(row: u32, four: u32, total: vec4<f32>) {
    let at = row * (KEPT_ROW / 4u) + four;
    out[at] = bitcast<vec4<u32>>(select(vec4(0.0), total, columns_of(four) < vec4(K)));
    if FOURS + four < KEPT_ROW / 4u {
        out[at + FOURS] = kept[at + FOURS];
    }
}
