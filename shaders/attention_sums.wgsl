// The sums of attention in training, as `src/ir/attention_sums.rs` lays them out. A thread owns one piece, and either
// one vector of the rows or four heads of the narrow sums. It keeps a plain total and a sloped one.

override X_WIDTH: u32;
override HEADS: u32;
override HAS_DROPOUT: u32;
override IS_TRANSPOSED: u32;
override FAR_STRIDE: u32;
override OWN_STRIDE: u32;
override X_ROW: u32 = (X_WIDTH + 3u) / 4u;
override HEAD_WIDTH: u32 = X_WIDTH / HEADS;
override NARROW: u32 = (HEADS + 3u) / 4u;
override THREADS: u32 = X_ROW + NARROW;
override LARGEST_AT: u32 = HEADS * (1u + HAS_DROPOUT);
// Whether one vector of a row can hold columns of several heads.
override RAGGED: bool = HEADS > 1u && HEAD_WIDTH % 4u != 0u;

struct Params {
    groups: u32,
    count: u32,
    slope: f32,
    chance: f32,
    kept_scale: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(6) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(7) var<storage, read> far: array<f32>;
@group(0) @binding(8) var<storage, read> own: array<f32>;

var<private> heads: vec4<u32>;

// Without `is_spread`, all four heads are the same, and the compiler drops three quarters of the work.
fn far_numbers(node: u32, column: u32, is_spread: bool) -> vec4<f32> {
    let at = node * FAR_STRIDE + column + heads;
    if is_spread {
        return vec4(far[at.x], far[at.y], far[at.z], far[at.w]);
    }
    return vec4(far[at.x]);
}

fn own_numbers(node: u32, column: u32, is_spread: bool) -> vec4<f32> {
    let at = node * OWN_STRIDE + column + heads;
    if is_spread {
        return vec4(own[at.x], own[at.y], own[at.z], own[at.w]);
    }
    return vec4(own[at.x]);
}

// Returns both totals of the rows' `vector`, or with `is_narrow` of the weights.
fn walk(piece: Piece, vector: u32, is_narrow: bool) -> mat2x4<f32> {
    let is_spread = is_narrow || RAGGED;
    let own_score = own_numbers(piece.row, 0u, is_spread);
    let own_key = own_numbers(piece.row, HEADS * HAS_DROPOUT, is_spread);
    var largest = own_numbers(piece.row, LARGEST_AT * (1u - IS_TRANSPOSED), is_spread);
    var totals = mat2x4(vec4(0.0), vec4(0.0));
    for (var edge = piece.start; edge < piece.end; edge++) {
        let other = indices[edge];
        var factor = vec4(1.0);
        if IS_TRANSPOSED == 1u {
            largest = far_numbers(other, LARGEST_AT, is_spread);
            if is_narrow {
                factor = far_numbers(other, LARGEST_AT + HEADS, true);
            }
        }
        let score = own_score + far_numbers(other, 0u, is_spread);
        let slope = select(vec4(params.slope), vec4(1.0), score > vec4(0.0));
        var term = decay(score * slope - largest);
        if !is_narrow && HAS_DROPOUT == 1u {
            let key = far_numbers(other, HEADS, is_spread);
            let drawn = noise(select(key, own_key, IS_TRANSPOSED == 1u), select(own_key, key, IS_TRANSPOSED == 1u));
            term = select(vec4(0.0), term * params.kept_scale, vec4(params.chance) < drawn);
        }
        if !is_narrow {
            term *= x[other * X_ROW + vector];
        }
        totals += mat2x4(term, term * slope * factor);
    }
    return totals;
}

fn finish(piece: Piece, vector: u32, total: vec4<f32>) {
    if piece.slot == WHOLE_ROW {
        store(piece.row, vector, total);
    } else {
        scratch.partials[piece.slot * ROW + vector] = total;
    }
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    // The threads of the narrow sums come after all others, so that no wave runs both loops.
    let wide_items = params.count * X_ROW;
    if item < wide_items {
        let piece = piece_at(item / X_ROW);
        let vector = item % X_ROW;
        heads = min(columns_of(vector), vec4(X_WIDTH - 1u)) / HEAD_WIDTH;
        let totals = walk(piece, vector, false);
        let is_column = columns_of(vector) < vec4(X_WIDTH);
        finish(piece, vector, select(vec4(0.0), totals[0], is_column));
        finish(piece, X_ROW + vector, select(vec4(0.0), totals[1], is_column));
    } else if item < params.count * THREADS {
        let piece = piece_at((item - wide_items) / NARROW);
        let vector = (item - wide_items) % NARROW;
        heads = min(columns_of(vector), vec4(HEADS - 1u));
        let totals = walk(piece, 0u, true);
        let is_head = columns_of(vector) < vec4(HEADS);
        finish(piece, 2u * X_ROW + vector, select(vec4(0.0), totals[0], is_head));
        finish(piece, 2u * X_ROW + NARROW + vector, select(vec4(0.0), totals[1], is_head));
    }
}
