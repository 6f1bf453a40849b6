// A team owns one head of one row, and its lanes share the head's vectors of the planner's `formula`.

override HEADS: u32;
override HEAD_WIDTH: u32 = WIDTH / HEADS;
override REDUCE: u32;
// Floats in a row of the output. Those past the heads are zero.
override OUT_STRIDE: u32;

const MEAN: u32 = 1u;
const MAX: u32 = 2u;
const MIN: u32 = 3u;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let team = enter(workgroup.id, place) * TEAMS + place / LANES;
    let row = team / OUT_STRIDE;
    let head = team % OUT_STRIDE;
    let end = select(0u, ((head + 1u) * HEAD_WIDTH + 3u) / 4u, head < HEADS);
    // A minimum is the negated maximum of the negated values.
    let sign = select(1.0, -1.0, REDUCE == MIN);
    let nothing = vec4(select(0.0, -LARGEST, REDUCE >= MAX));

    locate(min(row, params.count - 1u), 0u);
    var totals = nothing;
    for (var vector = head * HEAD_WIDTH / 4u + place % LANES; vector < end; vector += LANES) {
        var values = formula(vector) * sign;
        if HEAD_WIDTH % 4u != 0u {
            values = select(nothing, values, columns_of(vector) / HEAD_WIDTH == vec4(head));
        }
        if REDUCE >= MAX {
            totals = max(totals, refusing_nan(values));
        } else {
            totals += values;
        }
    }
    var total: f32;
    if REDUCE >= MAX {
        let own = max(max(totals.x, totals.y), max(totals.z, totals.w));
        total = with_infinities(team_max(workgroup, place, vec4(own))).x * sign;
    } else {
        total = team_sum(workgroup, place, vec4((totals.x + totals.y) + (totals.z + totals.w))).x;
    }
    if place % LANES == 0u && row < params.count {
        out[team] = select(0.0, total / select(1.0, f32(HEAD_WIDTH), REDUCE == MEAN), head < HEADS);
    }
}
