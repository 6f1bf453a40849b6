// What the SpMM kernels share. A thread keeps VECTORS accumulators, SPREAD vectors apart, so that
// SPREAD neighbouring threads read neighbouring memory. Each kernel declares SPREAD.

override VECTORS: u32 = 1u;
// Edges whose loads are in flight together: 1 or 4.
override UNROLL: u32 = 1u;
override REDUCE: u32;
// Weights per edge; 0 if there are none.
override HEADS: u32;
override HEAD_WIDTH: u32 = WIDTH / max(HEADS, 1u);
override TILE: u32 = SPREAD * VECTORS;
override TILES: u32 = (ROW + TILE - 1u) / TILE;

const MEAN: u32 = 1u;
const MAX: u32 = 2u;
const MIN: u32 = 3u;

struct Params {
    groups: u32,
    count: u32,
    weight_stride: u32,
    first_share: u32,
    joiners: u32,
}

struct Edge {
    index: u32,
    source: u32,
    // Filled in only when there is one head.
    weight: f32,
    present: bool,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(6) var<storage, read> x: array<X>;
@group(0) @binding(7) var<storage, read> weights: array<f32>;

// Only constants index these, so they live in registers.
var<private> totals: array<vec4<f32>, 8>;
var<private> first_vector: u32;

fn nothing() -> vec4<f32> {
    return vec4(select(select(0.0, LARGEST, REDUCE == MIN), -LARGEST, REDUCE == MAX));
}

fn join(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    if REDUCE == MAX {
        return max(a, b);
    } else if REDUCE == MIN {
        return min(a, b);
    }
    return a + b;
}

fn begin(tile: u32, lane: u32) {
    first_vector = tile * TILE + lane;
    let none = nothing();
    totals = array(none, none, none, none, none, none, none, none);
}

fn edge_at(index: u32) -> Edge {
    var weight = 1.0;
    if HEADS == 1u {
        weight = weights[index * params.weight_stride];
    }
    return Edge(index, indices[index], weight, true);
}

fn message(edge: Edge, accumulator: u32) -> vec4<f32> {
    var vector = first_vector + accumulator * SPREAD;
    if ROW % TILE != 0u {
        vector = min(vector, ROW - 1u);
    }
    var value = widen_x(x[edge.source * ROW + vector]);
    let heads = edge.index * params.weight_stride + min(columns_of(vector), vec4(WIDTH - 1u)) / HEAD_WIDTH;
    if HEADS == 1u {
        value *= edge.weight;
    } else if HEADS > 1u && HEAD_WIDTH % 4u == 0u {
        value *= weights[heads.x];
    } else if HEADS > 1u {
        value *= vec4(weights[heads.x], weights[heads.y], weights[heads.z], weights[heads.w]);
    }
    return select(nothing(), value, edge.present);
}

fn add(edge: Edge) {
    totals[0] = join(totals[0], message(edge, 0u));
    if VECTORS > 1u {
        totals[1] = join(totals[1], message(edge, 1u));
    }
    if VECTORS > 2u {
        totals[2] = join(totals[2], message(edge, 2u));
        totals[3] = join(totals[3], message(edge, 3u));
    }
    if VECTORS > 4u {
        totals[4] = join(totals[4], message(edge, 4u));
        totals[5] = join(totals[5], message(edge, 5u));
        totals[6] = join(totals[6], message(edge, 6u));
        totals[7] = join(totals[7], message(edge, 7u));
    }
}

// Every index is loaded before the first row, so the four rows' loads overlap.
fn add_four(a: Edge, b: Edge, c: Edge, d: Edge) {
    add(a);
    add(b);
    add(c);
    add(d);
}

// Adds every `stride`-th edge from `start` up to `end`.
fn walk(start: u32, end: u32, stride: u32) {
    var at = start;
    if UNROLL > 1u {
        for (; at + 3u * stride < end; at += 4u * stride) {
            add_four(edge_at(at), edge_at(at + stride), edge_at(at + 2u * stride), edge_at(at + 3u * stride));
        }
    }
    for (; at < end; at += stride) {
        add(edge_at(at));
    }
}

fn store_row(row: u32, vector: u32, total: vec4<f32>, degree: u32) {
    var value = total;
    if REDUCE == MEAN {
        value /= f32(max(degree, 1u));
    }
    store(row, vector, select(value, vec4(0.0), degree == 0u));
}

fn finish_vector(piece: Piece, accumulator: u32, total: vec4<f32>) {
    let vector = first_vector + accumulator * SPREAD;
    if ROW % TILE == 0u || vector < ROW {
        if piece.slot == WHOLE_ROW {
            store_row(piece.row, vector, total, piece.end - piece.start);
        } else {
            scratch.partials[piece.slot * ROW + vector] = total;
        }
    }
}

fn finish(piece: Piece) {
    finish_vector(piece, 0u, totals[0]);
    if VECTORS > 1u {
        finish_vector(piece, 1u, totals[1]);
    }
    if VECTORS > 2u {
        finish_vector(piece, 2u, totals[2]);
        finish_vector(piece, 3u, totals[3]);
    }
    if VECTORS > 4u {
        finish_vector(piece, 4u, totals[4]);
        finish_vector(piece, 5u, totals[5]);
        finish_vector(piece, 6u, totals[6]);
        finish_vector(piece, 7u, totals[7]);
    }
}
