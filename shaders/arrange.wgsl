// A thread owns a vector of rearranged weights, each element of which is a sum of listed ones. Past the last row
// it writes zeros, since a product reads its weights four rows at a time.

struct Params {
    groups: u32,
    // Of vectors.
    count: u32,
    rows: u32,
    read_width: u32,
    read_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read> x: array<f32>;
@group(0) @binding(4) var<storage, read> offsets: array<u32>;
@group(0) @binding(5) var<storage, read> indices: array<u32>;

fn element(row: u32, column: u32) -> f32 {
    var total = 0.0;
    if row < params.rows && column < WIDTH {
        let end = offsets[row * WIDTH + column + 1u];
        for (var term = offsets[row * WIDTH + column]; term < end; term++) {
            let at = indices[term];
            total += x[at / params.read_width * params.read_stride + at % params.read_width];
        }
    }
    return total;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item < params.count {
        let row = item / ROW;
        let columns = columns_of(item % ROW);
        out[item] = vec4(element(row, columns.x), element(row, columns.y), element(row, columns.z), element(row, columns.w));
    }
}
