// The workgroup copies STEP vectors of depth of both factors to its own memory, with coalesced reads,
// and every thread multiplies from there.

override STEP: u32;
// One vector more, so that threads above each other read different banks.
override LEFT_STRIDE: u32 = STEP + 1u;
override LEFT_SIZE: u32 = TILE_ROWS * LEFT_STRIDE;
override RIGHT_SIZE: u32 = STEP * 4u * TILE;

var<workgroup> left_tile: array<vec4<f32>, LEFT_SIZE>;
var<workgroup> right_tile: array<vec4<f32>, RIGHT_SIZE>;

fn left(row: u32, inner: u32) -> vec4<f32> {
    return left_tile[row * LEFT_STRIDE + inner];
}

fn right(depth: u32, vector: u32) -> vec4<f32> {
    return right_tile[depth * TILE + vector];
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    enter(workgroup, place);
    // Not from `enter`, whose result a compiler cannot prove to be the same in every thread.
    let tile = tile_of(workgroup.y * GROUPS_PER_LINE + workgroup.x);
    let end = min((tile.slice + 1u) * SLICE, DEPTH_VECTORS);
    for (var start = tile.slice * SLICE; start < end; start += STEP) {
        let count = min(STEP, end - start);
        workgroupBarrier();
        for (var at = place; at < TILE_ROWS * STEP; at += GROUP) {
            let inner = start + min(at % STEP, count - 1u);
            left_tile[at / STEP * LEFT_STRIDE + at % STEP] = load_left(tile.row + at / STEP, inner);
        }
        for (var at = place; at < count * 4u * TILE; at += GROUP) {
            right_tile[at] = load_right(start * 4u + at / TILE, tile.vector + at % TILE);
        }
        workgroupBarrier();
        for (var inner = 0u; inner < count; inner++) {
            multiply(place / LANES, inner, place % LANES);
        }
    }
    finish(tile, place);
}
