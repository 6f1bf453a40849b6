// A thread owns four rows by VECTORS vectors of one piece's sum of outer products, within one block.

override VECTORS: u32;
override BLOCK_ROW: u32 = ROW / BLOCKS;
override SPREAD: u32 = (BLOCK_ROW + VECTORS - 1u) / VECTORS;

@group(0) @binding(6) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(7) var<storage, read> y: array<vec4<f32>>;

// Past the block's end a thread repeats the last vector, and stores nothing.
fn product(factors: vec4<f32>, first: u32, vector: u32) -> mat4x4<f32> {
    let values = y[first + min(vector, BLOCK_ROW - 1u)];
    return mat4x4(values * factors.x, values * factors.y, values * factors.z, values * factors.w);
}

fn finish(piece: Piece, inner: u32, block: u32, vector: u32, rows: mat4x4<f32>) {
    if vector < BLOCK_ROW {
        for (var part = 0u; part < 4u; part++) {
            if piece.slot == WHOLE_ROW {
                store(piece.row * HEIGHT + 4u * inner + part, block * BLOCK_ROW + vector, rows[part]);
            } else {
                scratch.partials[(piece.slot * HEIGHT + 4u * inner + part) * ROW + block * BLOCK_ROW + vector] = rows[part];
            }
        }
    }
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
