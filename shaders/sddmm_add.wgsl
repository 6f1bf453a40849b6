// A thread owns one column of one edge, and adds the values at the edge's two ends.

// Floats in a row of the output. Those past the width are zero.
override OUT_STRIDE: u32;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<storage, read> indices: array<u32>;
@group(0) @binding(4) var<storage, read> targets: array<u32>;
@group(0) @binding(5) var<storage, read> x: array<f32>;
@group(0) @binding(6) var<storage, read> y: array<f32>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let edge = item / OUT_STRIDE;
    let column = item % OUT_STRIDE;
    if edge < params.count {
        let sum = x[indices[edge] * ROW * 4u + column] + y[targets[edge] * ROW * 4u + column];
        out[item] = select(0.0, sum, column < WIDTH);
    }
}
