// What the kernels for a weight gradient share: their operands, and how a thread stores four rows of a vector.

override VECTORS: u32;
override BLOCK_ROW: u32 = ROW / BLOCKS;

@group(0) @binding(6) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(7) var<storage, read> y: array<vec4<f32>>;

fn outer_product(factors: vec4<f32>, values: vec4<f32>) -> mat4x4<f32> {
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
