// A team owns one column of one piece, and its lanes share the edges. A split row takes three phases.

override PHASE: u32;
// Finishes whole rows, and leaves each other piece's largest score and sum in its slot.
const MEASURE: u32 = 0u;
// A thread per column of a split row puts the row's largest score and sum in all its slots.
const COMBINE: u32 = 1u;
// Finishes the pieces of split rows.
const SPREAD: u32 = 2u;

// Floats in a row of the output. Those past the width are zero.
override OUT_STRIDE: u32;

struct Params {
    groups: u32,
    count: u32,
    score_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(6) var<storage, read> x: array<f32>;

fn score(edge: u32, column: u32) -> f32 {
    return x[edge * params.score_stride + min(column, WIDTH - 1u)];
}

fn power(below_peak: f32) -> f32 {
    return decay(vec4(below_peak)).x;
}

fn combine(item: u32) {
    let split = split_at(item / OUT_STRIDE);
    let start = split.start * OUT_STRIDE + item % OUT_STRIDE;
    let end = split.end * OUT_STRIDE;
    var peak = -LARGEST;
    for (var at = start; at < end; at += OUT_STRIDE) {
        peak = max(peak, scratch.partials[at].x);
    }
    var sum = 0.0;
    for (var at = start; at < end; at += OUT_STRIDE) {
        sum += scratch.partials[at].y * power(scratch.partials[at].x - peak);
    }
    for (var at = start; at < end; at += OUT_STRIDE) {
        scratch.partials[at] = vec4(peak, sum, 0.0, 0.0);
    }
}

fn write_powers(start: u32, end: u32, column: u32, peak: f32, sum: f32) {
    for (var edge = start; edge < end; edge += LANES) {
        out[edge * OUT_STRIDE + column] = select(0.0, power(score(edge, column) - peak) / sum, column < WIDTH);
    }
}

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let group = enter(workgroup.id, place);
    if PHASE == COMBINE {
        if (group * GROUP + place) / OUT_STRIDE < params.count {
            combine(group * GROUP + place);
        }
        return;
    }
    let team = group * TEAMS + place / LANES;
    let column = team % OUT_STRIDE;
    let piece = piece_or_none(team / OUT_STRIDE);
    let start = piece.start + place % LANES;
    let slot = piece.slot * OUT_STRIDE + column;
    if PHASE == SPREAD {
        if piece.slot != WHOLE_ROW {
            write_powers(start, piece.end, column, scratch.partials[slot].x, scratch.partials[slot].y);
        }
        return;
    }

    var peak = -LARGEST;
    for (var edge = start; edge < piece.end; edge += LANES) {
        peak = max(peak, score(edge, column));
    }
    peak = team_max(workgroup, place, vec4(peak)).x;
    var sum = 0.0;
    for (var edge = start; edge < piece.end; edge += LANES) {
        sum += power(score(edge, column) - peak);
    }
    sum = team_sum(workgroup, place, vec4(sum)).x;
    if piece.slot == WHOLE_ROW {
        write_powers(start, piece.end, column, peak, sum);
    } else if place % LANES == 0u && piece.start < piece.end {
        scratch.partials[slot] = vec4(peak, sum, 0.0, 0.0);
    }
}
