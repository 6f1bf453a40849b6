// What the GEMM kernels share. A workgroup owns a tile of the output over one slice of the depth, and a
// thread keeps ROWS × VECTORS vectors of it. Each kernel says where factors come from: `left` and `right`.

override DEPTH: u32;
override DEPTH_VECTORS: u32 = (DEPTH + 3u) / 4u;
override ROWS: u32;
override VECTORS: u32;
// Threads side by side in a workgroup, and threads above each other.
override LANES: u32;
override STACK: u32 = GROUP / LANES;
// Slices of the depth. With more than one, each leaves its sums in scratch.
override SPLIT: u32;
override SLICE: u32 = (DEPTH_VECTORS + SPLIT - 1u) / SPLIT;
override TILE_ROWS: u32 = STACK * ROWS;
override TILE: u32 = LANES * VECTORS;
override TILES: u32 = (ROW + TILE - 1u) / TILE;

struct Params {
    groups: u32,
    count: u32,
}

struct Tile {
    row: u32,
    vector: u32,
    slice: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(3) var<storage, read> x: array<X>;
// Its rows are padded with zeros to a multiple of four.
@group(0) @binding(4) var<storage, read> weights: array<vec4<f32>>;

// A matrix for each vector, whose columns are the thread's rows.
var<private> totals: array<mat4x4<f32>, 4>;

fn tile_of(group: u32) -> Tile {
    return Tile(group / (TILES * SPLIT) * TILE_ROWS, group % TILES * TILE, group / TILES % SPLIT);
}

// Past an edge of the output a thread repeats the last row or vector, and stores nothing.
fn load_left(row: u32, inner: u32) -> vec4<f32> {
    return widen_x(x[min(row, params.count - 1u) * DEPTH_VECTORS + inner]);
}

fn load_right(depth: u32, vector: u32) -> vec4<f32> {
    return weights[depth * ROW + min(vector, ROW - 1u)];
}

fn right_block(inner: u32, vector: u32) -> mat4x4<f32> {
    let depth = inner * 4u;
    return mat4x4(
        right(depth, vector), right(depth + 1u, vector), right(depth + 2u, vector), right(depth + 3u, vector),
    );
}

// Adds four steps of depth to every accumulator.
fn multiply(row: u32, inner: u32, vector: u32) {
    var rows = mat4x4(left(row, inner), vec4(0.0), vec4(0.0), vec4(0.0));
    if ROWS > 1u {
        rows[1] = left(row + STACK, inner);
    }
    if ROWS > 2u {
        rows[2] = left(row + 2u * STACK, inner);
        rows[3] = left(row + 3u * STACK, inner);
    }
    totals[0] += right_block(inner, vector) * rows;
    if VECTORS > 1u {
        totals[1] += right_block(inner, vector + LANES) * rows;
    }
    if VECTORS > 2u {
        totals[2] += right_block(inner, vector + 2u * LANES) * rows;
        totals[3] += right_block(inner, vector + 3u * LANES) * rows;
    }
}

fn finish_vector(slice: u32, row: u32, vector: u32, total: vec4<f32>) {
    if row < params.count && vector < ROW {
        if SPLIT == 1u {
            store(row, vector, total);
        } else {
            scratch.partials[(slice * params.count + row) * ROW + vector] = total;
        }
    }
}

fn finish_rows(slice: u32, row: u32, vector: u32, rows: mat4x4<f32>) {
    finish_vector(slice, row, vector, rows[0]);
    if ROWS > 1u {
        finish_vector(slice, row + STACK, vector, rows[1]);
    }
    if ROWS > 2u {
        finish_vector(slice, row + 2u * STACK, vector, rows[2]);
        finish_vector(slice, row + 3u * STACK, vector, rows[3]);
    }
}

fn finish(tile: Tile, place: u32) {
    let row = tile.row + place / LANES;
    let vector = tile.vector + place % LANES;
    finish_rows(tile.slice, row, vector, totals[0]);
    if VECTORS > 1u {
        finish_rows(tile.slice, row, vector + LANES, totals[1]);
    }
    if VECTORS > 2u {
        finish_rows(tile.slice, row, vector + 2u * LANES, totals[2]);
        finish_rows(tile.slice, row, vector + 3u * LANES, totals[3]);
    }
}
