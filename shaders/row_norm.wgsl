// A team owns a row, and its lanes share the vectors: find the peak, sum below it, and write.

override KIND: u32;
const SOFTMAX: u32 = 0u;
const LOG_SOFTMAX: u32 = 1u;
const UNIT_LENGTH: u32 = 2u;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(3) var<storage, read> x: array<X>;

fn unless_padding(vector: u32, value: vec4<f32>, padding: f32) -> vec4<f32> {
    return select(vec4(padding), value, columns_of(vector) < vec4(WIDTH));
}

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let row = enter(workgroup.id, place) * TEAMS + place / LANES;
    let end = select(0u, ROW, row < params.count);

    // A length is measured in units of the largest magnitude, so that no square overflows.
    var peaks = vec4(select(-LARGEST, 1e-12, KIND == UNIT_LENGTH));
    for (var vector = place % LANES; vector < end; vector += LANES) {
        let values = widen_x(x[row * ROW + vector]);
        peaks = max(peaks, unless_padding(vector, select(values, abs(values), KIND == UNIT_LENGTH), -LARGEST));
    }
    let peak = team_max(workgroup, place, vec4(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)))).x;

    var sums = vec4(0.0);
    for (var vector = place % LANES; vector < end; vector += LANES) {
        let values = widen_x(x[row * ROW + vector]);
        if KIND == UNIT_LENGTH {
            sums += (values / peak) * (values / peak);
        } else {
            sums += unless_padding(vector, decay(values - peak), 0.0);
        }
    }
    let sum = team_sum(workgroup, place, vec4((sums.x + sums.y) + (sums.z + sums.w))).x;

    for (var vector = place % LANES; vector < end; vector += LANES) {
        let values = widen_x(x[row * ROW + vector]);
        if KIND == SOFTMAX {
            store(row, vector, decay(values - peak) / sum);
        } else if KIND == LOG_SOFTMAX {
            store(row, vector, (values - peak) - log(sum));
        } else {
            // `max` would drop the NaN that a row with a NaN has for its length.
            let length = select(vec4(max(peak * sqrt(sum), 1e-12)), vec4(sum), nan_mask(vec4(sum)));
            store(row, vector, values / length);
        }
    }
}
