// The benchmark's baseline, never planned: a thread owns one element of a weighted sum.

struct Params {
    groups: u32,
    count: u32,
    weight_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<storage, read> offsets: array<u32>;
@group(0) @binding(4) var<storage, read> indices: array<u32>;
@group(0) @binding(5) var<storage, read> x: array<f32>;
@group(0) @binding(6) var<storage, read> weights: array<f32>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let row = item / WIDTH;
    let column = item % WIDTH;
    if row < params.count {
        var total = 0.0;
        let end = offsets[row + 1u];
        for (var edge = offsets[row]; edge < end; edge++) {
            total += weights[edge * params.weight_stride] * x[indices[edge] * ROW * 4u + column];
        }
        out[row * ROW * 4u + column] = total;
    }
}
