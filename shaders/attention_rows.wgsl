// A thread owns VECTORS neighbouring vectors of one head in one piece. It scores, normalises and sums
// in a single walk, so nothing is stored per edge.

override VECTORS: u32;
// Edges whose loads are in flight together: 1 or 2.
override UNROLL: u32;
override THREADS: u32 = (ROW + VECTORS - 1u) / VECTORS;

@group(0) @binding(6) var<storage, read> x: array<X>;
@group(0) @binding(7) var<storage, read> source_scores: array<f32>;
@group(0) @binding(8) var<storage, read> target_scores: array<f32>;

var<private> totals: array<vec4<f32>, 4>;
var<private> state: State;
var<private> first_vector: u32;
var<private> own_score: vec4<f32>;

fn score_of(source: u32) -> vec4<f32> {
    let at = source * params.score_stride + heads_of(first_vector);
    var score = vec4(source_scores[at.x]);
    if RAGGED {
        score = vec4(score.x, source_scores[at.y], source_scores[at.z], source_scores[at.w]);
    }
    score += own_score;
    return select(score, score * params.slope, score < vec4(0.0));
}

fn values(source: u32, accumulator: u32) -> vec4<f32> {
    var vector = first_vector + accumulator;
    if ROW % VECTORS != 0u {
        vector = min(vector, ROW - 1u);
    }
    return widen_x(x[source * ROW + vector]);
}

fn add(source: u32, score: vec4<f32>) {
    // Either the new edge or all the earlier ones shrink, so one power serves both.
    let shrink = decay(-abs(score - state.peak));
    let rises = score > state.peak;
    let kept = per_head(select(vec4(1.0), shrink, rises));
    let weight = per_head(select(shrink, vec4(1.0), rises));
    state = State(max(state.peak, score), state.sum * kept + weight);
    totals[0] = totals[0] * kept + values(source, 0u) * weight;
    if VECTORS > 1u {
        totals[1] = totals[1] * kept + values(source, 1u) * weight;
    }
    if VECTORS > 2u {
        totals[2] = totals[2] * kept + values(source, 2u) * weight;
        totals[3] = totals[3] * kept + values(source, 3u) * weight;
    }
}

fn finish_vector(piece: Piece, accumulator: u32, total: vec4<f32>) {
    let vector = first_vector + accumulator;
    if ROW % VECTORS == 0u || vector < ROW {
        if piece.slot == WHOLE_ROW {
            // The largest score counts 1, so only an empty row has a smaller sum.
            store(piece.row, vector, total / max(per_head(state.sum), vec4(1.0)));
        } else {
            scratch.partials[piece.slot * SLOT + vector] = total;
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / THREADS >= params.count {
        return;
    }
    let piece = piece_at(item / THREADS);
    first_vector = item % THREADS * VECTORS;
    let own = piece.row * params.score_stride + heads_of(first_vector);
    own_score = vec4(target_scores[own.x], target_scores[own.y], target_scores[own.z], target_scores[own.w]);
    state = State(vec4(-0.5 * LARGEST), vec4(0.0));

    var at = piece.start;
    if UNROLL > 1u {
        for (; at + 1u < piece.end; at += 2u) {
            let sources = vec2(indices[at], indices[at + 1u]);
            let second_score = score_of(sources.y);
            add(sources.x, score_of(sources.x));
            add(sources.y, second_score);
        }
    }
    for (; at < piece.end; at++) {
        let source = indices[at];
        add(source, score_of(source));
    }

    if piece.slot != WHOLE_ROW {
        save_state(piece.slot, first_vector, state);
    }
    finish_vector(piece, 0u, totals[0]);
    if VECTORS > 1u {
        finish_vector(piece, 1u, totals[1]);
    }
    if VECTORS > 2u {
        finish_vector(piece, 2u, totals[2]);
        finish_vector(piece, 3u, totals[3]);
    }
}
