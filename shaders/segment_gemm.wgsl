// One dispatch for all relations. A piece is up to ROWS gathered rows of one relation, and a thread owns
// VECTORS vectors of their products, within one block of that relation's matrix.

override ROWS: u32;
override VECTORS: u32;
override DEPTH: u32;
override BLOCKS: u32;
override BLOCK_DEPTH: u32 = (DEPTH / BLOCKS + 3u) / 4u;
override BLOCK_ROW: u32 = ROW / BLOCKS;
override SPREAD: u32 = (BLOCK_ROW + VECTORS - 1u) / VECTORS;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(6) var<storage, read> x: array<X>;
@group(0) @binding(7) var<storage, read> weights: array<vec4<f32>>;

// Four steps of depth. Past the block's end a thread repeats the last vector, and stores nothing.
fn matrix_at(first: u32, vector: u32) -> mat4x4<f32> {
    let at = first + min(vector, BLOCK_ROW - 1u);
    return mat4x4(weights[at], weights[at + ROW], weights[at + 2u * ROW], weights[at + 3u * ROW]);
}

fn finish(piece: Piece, block: u32, vector: u32, rows: mat4x4<f32>) {
    if vector < BLOCK_ROW {
        for (var row = piece.start; row < piece.end; row++) {
            store(row, block * BLOCK_ROW + vector, rows[row - piece.start]);
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / (SPREAD * BLOCKS) >= params.count {
        return;
    }
    let piece = piece_at(item / (SPREAD * BLOCKS));
    let block = item / SPREAD % BLOCKS;
    let vector = item % SPREAD;
    let at = min(piece.start + vec4(0u, 1u, 2u, 3u), vec4(piece.end - 1u));
    let starts = (vec4(indices[at.x], indices[at.y], indices[at.z], indices[at.w]) * BLOCKS + block) * BLOCK_DEPTH;

    // A matrix for each vector, whose columns are the piece's rows.
    var totals: array<mat4x4<f32>, 4>;
    for (var inner = 0u; inner < BLOCK_DEPTH; inner++) {
        var rows = mat4x4(widen_x(x[starts.x + inner]), widen_x(x[starts.y + inner]), vec4(0.0), vec4(0.0));
        if ROWS > 2u {
            rows[2] = widen_x(x[starts.z + inner]);
            rows[3] = widen_x(x[starts.w + inner]);
        }
        let first = (piece.row * BLOCK_DEPTH + inner) * 4u * ROW + block * BLOCK_ROW;
        totals[0] += matrix_at(first, vector) * rows;
        if VECTORS > 1u {
            totals[1] += matrix_at(first, vector + SPREAD) * rows;
        }
        if VECTORS > 2u {
            totals[2] += matrix_at(first, vector + 2u * SPREAD) * rows;
            totals[3] += matrix_at(first, vector + 3u * SPREAD) * rows;
        }
    }
    finish(piece, block, vector, totals[0]);
    if VECTORS > 1u {
        finish(piece, block, vector + SPREAD, totals[1]);
    }
    if VECTORS > 2u {
        finish(piece, block, vector + 2u * SPREAD, totals[2]);
        finish(piece, block, vector + 3u * SPREAD, totals[3]);
    }
}
