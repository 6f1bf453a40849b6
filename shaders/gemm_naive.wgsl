// The benchmark's baseline, never planned: a thread owns one element of the product.

override DEPTH: u32;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<storage, read> x: array<f32>;
@group(0) @binding(4) var<storage, read> weights: array<f32>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let row = item / WIDTH;
    let column = item % WIDTH;
    if row < params.count {
        var total = 0.0;
        for (var inner = 0u; inner < DEPTH; inner++) {
            total += x[row * ((DEPTH + 3u) / 4u * 4u) + inner] * weights[inner * ROW * 4u + column];
        }
        out[row * ROW * 4u + column] = total;
    }
}
