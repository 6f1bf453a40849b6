// A square workgroup, whose threads each keep 8 × 8 outputs. Workgroup memory has two stages of two vectors of depth:
// while the threads multiply from one, their loads for the other are in flight, so a step takes one barrier.

const STEP: u32 = 2u;
// One vector more, so that threads above each other read different banks.
const LEFT_STRIDE: u32 = STEP + 1u;
override LEFT_SIZE: u32 = TILE_ROWS * LEFT_STRIDE;
override RIGHT_SIZE: u32 = STEP * 4u * TILE;
override BOTH_LEFT: u32 = 2u * LEFT_SIZE;
override BOTH_RIGHT: u32 = 2u * RIGHT_SIZE;
// Whether a thread copies two vectors of each factor in a step, and not one.
override COPIES_TWO: bool = RIGHT_SIZE > GROUP;

var<workgroup> left_tiles: array<vec4<f32>, BOTH_LEFT>;
var<workgroup> right_tiles: array<vec4<f32>, BOTH_RIGHT>;
var<private> stage: u32;

fn left(row: u32, inner: u32) -> vec4<f32> {
    return left_tiles[stage * LEFT_SIZE + row * LEFT_STRIDE + inner];
}

fn right(depth: u32, vector: u32) -> vec4<f32> {
    return right_tiles[stage * RIGHT_SIZE + depth * TILE + vector];
}

// Vector `at` of each factor's stage, for the step at `start`. Past the depth it repeats the last, which nobody reads.
fn fetch(tile: Tile, start: u32, at: u32) -> mat2x4<f32> {
    return mat2x4(
        load_left(tile.row + at / STEP, min(start + at % STEP, DEPTH_VECTORS - 1u)),
        load_right(min(start * 4u + at / TILE, DEPTH_VECTORS * 4u - 1u), tile.vector + at % TILE),
    );
}

fn stash(at: u32, fetched: mat2x4<f32>) {
    left_tiles[stage * LEFT_SIZE + at / STEP * LEFT_STRIDE + at % STEP] = fetched[0];
    right_tiles[stage * RIGHT_SIZE + at] = fetched[1];
}

fn four_rows(row: u32, inner: u32) -> mat4x4<f32> {
    return mat4x4(
        left(row, inner), left(row + STACK, inner), left(row + 2u * STACK, inner), left(row + 3u * STACK, inner),
    );
}

fn multiply_eight(row: u32, inner: u32, vector: u32) {
    let near = right_block(inner, vector);
    let far = right_block(inner, vector + LANES);
    let upper = four_rows(row, inner);
    totals[0] += near * upper;
    totals[1] += far * upper;
    let lower = four_rows(row + 4u * STACK, inner);
    totals[2] += near * lower;
    totals[3] += far * lower;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    enter(workgroup, place);
    // Not from `enter`, whose result a compiler cannot prove to be the same in every thread.
    let tile = tile_of(workgroup.y * GROUPS_PER_LINE + workgroup.x);
    let end = min((tile.slice + 1u) * SLICE, DEPTH_VECTORS);
    var first = fetch(tile, tile.slice * SLICE, place);
    var second = first;
    if COPIES_TWO {
        second = fetch(tile, tile.slice * SLICE, place + GROUP);
    }
    for (var start = tile.slice * SLICE; start < end; start += STEP) {
        stage ^= 1u;
        stash(place, first);
        if COPIES_TWO {
            stash(place + GROUP, second);
        }
        workgroupBarrier();
        first = fetch(tile, start + STEP, place);
        if COPIES_TWO {
            second = fetch(tile, start + STEP, place + GROUP);
        }
        for (var inner = 0u; inner < min(STEP, end - start); inner++) {
            multiply_eight(place / LANES, inner, place % LANES);
        }
    }
    let row = tile.row + place / LANES;
    let vector = tile.vector + place % LANES;
    finish_rows(tile.slice, row, vector, totals[0]);
    finish_rows(tile.slice, row, vector + LANES, totals[1]);
    finish_rows(tile.slice, row + 4u * STACK, vector, totals[2]);
    finish_rows(tile.slice, row + 4u * STACK, vector + LANES, totals[3]);
}
