// A team owns a row. Its lanes find the K-th largest value two bits at a time, by counting, and the first
// then writes what is kept. Of equal values, those in the lower columns are kept.

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<u32>;
@group(0) @binding(3) var<storage, read> x: array<vec4<u32>>;

// Whole numbers in the order of the floats. Padding is below them all, and an overflow's NaN above.
fn keys_of(bits: vec4<u32>, vector: u32) -> vec4<u32> {
    let size = bits & vec4(0x7fffffffu);
    let ordered = select(vec4(0x80000000u) + size, vec4(0x80000000u) - size, (bits != size) & (size <= vec4(0x7f800000u)));
    return select(vec4(0u), ordered, columns_of(vector) < vec4(WIDTH));
}

fn reaching(keys: vec4<u32>, bar: u32) -> f32 {
    return dot(vec4<f32>(keys >= vec4(bar)), vec4(1.0));
}

// Keeps all that is above the bar, and `ties` of what is on it.
fn write_row(row: u32, bar: u32, ties: u32) {
    let start = row * KEPT_ROW;
    for (var word = K; word < KEPT_ROW; word++) {
        out[start + word] = 0u;
    }
    var slot = 0u;
    var ties_left = ties;
    for (var vector = 0u; vector < ROW; vector++) {
        let bits = x[row * ROW + vector];
        let keys = keys_of(bits, vector);
        for (var part = select(4u, 0u, any(keys >= vec4(bar))); part < 4u; part++) {
            let is_tie = keys[part] == bar && ties_left > 0u;
            if (keys[part] > bar || is_tie) && slot < K {
                out[start + slot] = bits[part];
                out[start + COLUMNS_AT + slot * COLUMN_BITS / 32u] |= (4u * vector + part) << (slot * COLUMN_BITS % 32u);
                ties_left -= u32(is_tie);
                slot++;
            }
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let row = enter(workgroup.id, place) * TEAMS + place / LANES;

    // At least K keys reach the bar, and `above` of them are past any value that it can still take.
    var bar = 0u;
    var above = 0.0;
    var is_settled = row >= params.count;
    for (var step = 1u << 30u; step > 0u; step >>= 2u) {
        var counts = vec4(0.0);
        for (var vector = place % LANES; vector < select(ROW, 0u, is_settled); vector += LANES) {
            let keys = keys_of(x[row * ROW + vector], vector);
            counts += vec4(reaching(keys, bar + step), reaching(keys, bar + 2u * step), reaching(keys, bar + 3u * step), 0.0);
        }
        counts = vec4(team_sum(workgroup, place, counts).xyz, above);
        if !is_settled {
            let digit = u32(dot(vec3<f32>(counts.xyz >= vec3(f32(K))), vec3(1.0)));
            bar += digit * step;
            above = counts[digit];
            is_settled = any(counts.xyz == vec3(f32(K)));
        }
    }
    if place % LANES == 0u && row < params.count {
        write_row(row, bar, K - u32(above));
    }
}
