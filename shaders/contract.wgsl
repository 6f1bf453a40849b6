// Sums of products of small matrices, as `src/ir/contraction.rs` lays them out. A thread owns one piece of a row's edges,
// and one vector of the result.

override HEADS: u32;
override DEPTH: u32;
override COLUMNS: u32;
override IS_LEFT_FAR: u32;
// The steps between a factor's elements, along the result's side and along the depth.
override LEFT_SIDE: u32;
override LEFT_DEPTH: u32;
override RIGHT_SIDE: u32;
override RIGHT_DEPTH: u32;
override ROWS: u32 = WIDTH / HEADS / COLUMNS;
// In floats.
override LEFT_STRIDE: u32 = (HEADS * ROWS * DEPTH + 3u) / 4u * 4u;
override RIGHT_STRIDE: u32 = (HEADS * DEPTH * COLUMNS + 3u) / 4u * 4u;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(6) var<storage, read> x: array<f32>;
@group(0) @binding(7) var<storage, read> y: array<f32>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item >= params.count * ROW {
        return;
    }
    let piece = piece_at(item / ROW);
    let vector = item % ROW;
    let cells = min(columns_of(vector), vec4(WIDTH - 1u));
    let heads = cells / (ROWS * COLUMNS);
    let left = heads * ROWS * DEPTH + cells / COLUMNS % ROWS * LEFT_SIDE;
    let right = heads * DEPTH * COLUMNS + cells % COLUMNS * RIGHT_SIDE;
    var total = vec4(0.0);
    for (var edge = piece.start; edge < piece.end; edge++) {
        let source = indices[edge];
        var a = left + select(edge, source, IS_LEFT_FAR == 1u) * LEFT_STRIDE;
        var b = right + select(source, edge, IS_LEFT_FAR == 1u) * RIGHT_STRIDE;
        for (var step = 0u; step < DEPTH; step++) {
            total += vec4(x[a.x], x[a.y], x[a.z], x[a.w]) * vec4(y[b.x], y[b.y], y[b.z], y[b.w]);
            a += LEFT_DEPTH;
            b += RIGHT_DEPTH;
        }
    }
    if piece.slot == WHOLE_ROW {
        store(piece.row, vector, total);
    } else {
        scratch.partials[piece.slot * ROW + vector] = total;
    }
}
