// A thread owns four rows by VECTORS vectors of one piece's sum of outer products, within one block.

override SPREAD: u32 = (BLOCK_ROW + VECTORS - 1u) / VECTORS;

// Past the block's end a thread repeats the last vector, and stores nothing.
fn product(factors: vec4<f32>, first: u32, vector: u32) -> mat4x4<f32> {
    return outer_product(factors, y[first + min(vector, BLOCK_ROW - 1u)]);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / (SPREAD * BLOCKS * BLOCK_DEPTH) >= params.count {
        return;
    }
    let piece = piece_at(item / (SPREAD * BLOCKS * BLOCK_DEPTH));
    let inner = item / (SPREAD * BLOCKS) % BLOCK_DEPTH;
    let block = item / SPREAD % BLOCKS;
    let vector = item % SPREAD;

    var totals: array<mat4x4<f32>, 4>;
    for (var edge = piece.start; edge < piece.end; edge++) {
        let factors = x[(indices[edge] * BLOCKS + block) * BLOCK_DEPTH + inner];
        let first = edge * ROW + block * BLOCK_ROW;
        totals[0] += product(factors, first, vector);
        if VECTORS > 1u {
            totals[1] += product(factors, first, vector + SPREAD);
        }
        if VECTORS > 2u {
            totals[2] += product(factors, first, vector + 2u * SPREAD);
            totals[3] += product(factors, first, vector + 3u * SPREAD);
        }
    }
    finish(piece, inner, block, vector, totals[0]);
    if VECTORS > 1u {
        finish(piece, inner, block, vector + SPREAD, totals[1]);
    }
    if VECTORS > 2u {
        finish(piece, inner, block, vector + 2u * SPREAD, totals[2]);
        finish(piece, inner, block, vector + 3u * SPREAD, totals[3]);
    }
}
