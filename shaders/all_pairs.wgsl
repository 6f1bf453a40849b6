// All pairs within spans, in the forms of `src/ir/all_pairs.rs`. A thread owns one head of one row, or 32 columns of a
// wider head. A dispatch takes the next `piece` far rows of every span, and goes on from what the last one left in `out`.

override FORM: u32;
override HEADS: u32;
override K: u32;
// In vectors.
override OWN_ROW: u32;
override FAR_ROW: u32;
override HEAD: u32 = ROW / HEADS;
// In floats.
override OUT_STRIDE: u32;
override STATISTICS: u32;
// The threads of a head.
override CHUNKS: u32;

const LOG_SUM: u32 = 0u;
const WEIGHTED_BY_FAR: u32 = 2u;
const SLOPE: u32 = 3u;
const SLOPE_BY_FAR: u32 = 4u;
const BEST: u32 = 5u;
const CHUNK: u32 = 8u;

struct Params {
    groups: u32,
    count: u32,
    far_rows: u32,
    before: u32,
    piece: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read> far: array<vec4<f32>>;
@group(0) @binding(5) var<storage, read> spans: array<vec4<f32>>;

fn product(row: u32, other: u32, first: u32) -> f32 {
    var sums = vec4(0.0);
    for (var vector = first; vector < first + HEAD; vector++) {
        sums += x[row * OWN_ROW + vector] * far[other * FAR_ROW + vector];
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

fn statistic(row: u32, other: u32, at: u32) -> f32 {
    let column = STATISTICS + at;
    if FORM == WEIGHTED_BY_FAR || FORM == SLOPE_BY_FAR {
        return far[other * FAR_ROW + column / 4u][column % 4u];
    }
    return x[row * OWN_ROW + column / 4u][column % 4u];
}

fn is_nan(score: f32) -> bool {
    return nan_mask(vec4(score)).x;
}

fn log_sum(row: u32, head: u32, start: u32, end: u32) {
    let at = row * OUT_STRIDE + head;
    var peak = select(-LARGEST, out[at], params.before > 0u);
    var sum = select(0.0, 1.0, params.before > 0u);
    for (var other = start; other < end; other++) {
        let score = product(row, other, head * HEAD);
        let larger = max(peak, score);
        let powers = decay(vec4(peak, score, larger, larger) - larger);
        sum = sum * powers.x + powers.y;
        peak = larger;
    }
    if start < end {
        out[at] = select(peak + log(sum), sum, is_nan(sum));
    }
}

fn best(row: u32, start: u32, end: u32) {
    let numbers = row * OUT_STRIDE;
    let scores = numbers + K;
    for (var other = start; other < end; other++) {
        let score = product(row, other, 0u);
        var place = min(K, params.before + other - start);
        for (; place > 0u; place--) {
            let held = out[scores + place - 1u];
            if is_nan(held) || !(is_nan(score) || score > held) {
                break;
            }
            if place < K {
                out[scores + place] = held;
                out[numbers + place] = out[numbers + place - 1u];
            }
        }
        if place < K {
            out[scores + place] = score;
            out[numbers + place] = f32(other);
        }
    }
}

fn weighted(row: u32, head: u32, chunk: u32, start: u32, end: u32) {
    let has_slope = FORM == SLOPE || FORM == SLOPE_BY_FAR;
    let first = head * HEAD + chunk * CHUNK;
    let vectors = min(CHUNK, HEAD - chunk * CHUNK);
    var sums: array<vec4<f32>, CHUNK>;
    for (var other = start; other < end; other++) {
        // A score is never above its row's logarithm, but for rounding.
        var weight = decay(vec4(product(row, other, head * HEAD) - statistic(row, other, head))).x;
        if has_slope {
            weight *= product(row, other, ROW + head * HEAD) - statistic(row, other, HEADS + head);
        }
        for (var vector = 0u; vector < vectors; vector++) {
            sums[vector] += weight * far[other * FAR_ROW + select(ROW, 0u, has_slope) + first + vector];
        }
    }
    for (var column = 0u; column < 4u * vectors; column++) {
        let at = row * OUT_STRIDE + 4u * first + column;
        out[at] = select(0.0, out[at], params.before > 0u) + sums[column / 4u][column % 4u];
    }
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let row = item / (HEADS * CHUNKS);
    let head = item / CHUNKS % HEADS;
    if row >= params.count {
        return;
    }
    let span = vec2<u32>(clamp(spans[row].xy, vec2(0.0), vec2(f32(params.far_rows))));
    let start = span.x + params.before;
    let end = min(min(span.x + span.y, params.far_rows), start + params.piece);
    if FORM == LOG_SUM {
        if params.before == 0u {
            // The last head also clears the padding.
            for (var column = head; column < select(head + 1u, OUT_STRIDE, head + 1u == HEADS); column++) {
                out[row * OUT_STRIDE + column] = 0.0;
            }
        }
        log_sum(row, head, start, end);
    } else if FORM == BEST {
        for (var column = 0u; column < select(0u, OUT_STRIDE, params.before == 0u); column++) {
            out[row * OUT_STRIDE + column] = select(0.0, -1.0, column < 2u * K);
        }
        best(row, start, end);
    } else if params.before == 0u || start < end {
        weighted(row, head, item % CHUNKS, start, end);
    }
}
