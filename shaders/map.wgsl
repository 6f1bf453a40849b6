// A workgroup owns a run of vectors, and copies them through the epilogue, VECTORS for each thread.

override VECTORS: u32;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(3) var<storage, read> x: array<X>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let start = enter(workgroup, place) * GROUP * VECTORS;
    let end = min(start + GROUP * VECTORS, params.count * ROW);
    for (var item = start + place; item < end; item += GROUP) {
        store(item / ROW, item % ROW, widen_x(x[item]));
    }
}
