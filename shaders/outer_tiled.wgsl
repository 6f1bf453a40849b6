// A square workgroup owns a tile of one piece's sum of outer products, within one block. It copies the tile's part of
// both factors for 16 edges to its own memory, and each thread adds four rows by VECTORS vectors from there.

const RUN: u32 = 16u;
override SIDE: u32;
override ACROSS: u32 = SIDE * VECTORS;
override LEFT_SIZE: u32 = RUN * SIDE;
override RIGHT_SIZE: u32 = RUN * ACROSS;
override TILES_ACROSS: u32 = (BLOCK_ROW + ACROSS - 1u) / ACROSS;
override TILES_DOWN: u32 = (BLOCK_DEPTH + SIDE - 1u) / SIDE;

var<workgroup> left_tile: array<vec4<f32>, LEFT_SIZE>;
var<workgroup> right_tile: array<vec4<f32>, RIGHT_SIZE>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    enter(workgroup, place);
    // Not from `enter`, whose result a compiler cannot prove to be the same in every thread.
    let group = workgroup.y * GROUPS_PER_LINE + workgroup.x;
    let number = group / (TILES_ACROSS * TILES_DOWN * BLOCKS);
    let piece = piece_or_none(number);
    let block = group / (TILES_ACROSS * TILES_DOWN) % BLOCKS;
    let top = group / TILES_ACROSS % TILES_DOWN * SIDE;
    let first_vector = group % TILES_ACROSS * ACROSS;

    var near = mat4x4<f32>();
    var far = mat4x4<f32>();
    for (var start = piece.start; start < piece.end; start += RUN) {
        let count = min(RUN, piece.end - start);
        workgroupBarrier();
        // Past the block's end the last vector is repeated, and nothing is stored.
        for (var at = place; at < count * SIDE; at += GROUP) {
            let inner = min(top + at % SIDE, BLOCK_DEPTH - 1u);
            left_tile[at] = x[(indices[start + at / SIDE] * BLOCKS + block) * BLOCK_DEPTH + inner];
        }
        for (var at = place; at < count * ACROSS; at += GROUP) {
            right_tile[at] = y[(start + at / ACROSS) * ROW + block * BLOCK_ROW + min(first_vector + at % ACROSS, BLOCK_ROW - 1u)];
        }
        workgroupBarrier();
        for (var edge = 0u; edge < count; edge++) {
            let factors = left_tile[edge * SIDE + place / SIDE];
            near += outer_product(factors, right_tile[edge * ACROSS + place % SIDE]);
            if VECTORS > 1u {
                far += outer_product(factors, right_tile[edge * ACROSS + SIDE + place % SIDE]);
            }
        }
    }
    if number < params.count && top + place / SIDE < BLOCK_DEPTH {
        finish(piece, top + place / SIDE, block, first_vector + place % SIDE, near);
        if VECTORS > 1u {
            finish(piece, top + place / SIDE, block, first_vector + SIDE + place % SIDE, far);
        }
    }
}
