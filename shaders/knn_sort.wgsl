// A thread owns an entry. The first dispatch makes the entries. Each further one merges pairs of sorted runs within a
// cloud: an entry's place is its rank in its own run, plus the entries of the other run that come before it.

// A code has 60 bits, in two words.
override AXIS_BITS: u32 = min(60u / WIDTH, 24u);

struct Params {
    groups: u32,
    count: u32,
    // The length of the sorted runs, or 0 at first.
    run: u32,
    // Vectors of scratch: the entries, or at first the box around all points; and the list to write.
    given: u32,
    written: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

// The codes decide only how fast the search is, so any rounding will do.
fn entry_of(point: u32) -> vec4<u32> {
    let whole = bounds_at(params.given);
    let sides = whole.high - whole.low;
    let shares = (x[point] - whole.low) / max(max(max(sides.x, sides.y), max(sides.z, sides.w)), 1e-30);
    let cell = min(vec4<u32>(saturate(shares) * f32(1u << AXIS_BITS)), vec4((1u << AXIS_BITS) - 1u));
    var code = vec2(0u);
    for (var bit = 0u; bit < AXIS_BITS * WIDTH; bit++) {
        let next = (cell[bit % WIDTH] >> (AXIS_BITS - 1u - bit / WIDTH)) & 1u;
        code = vec2((code.x << 1u) | (code.y >> 29u), ((code.y << 1u) | next) & 0x3fffffffu);
    }
    return vec4(code, point, 0u);
}

// No two entries are equal, since their points differ.
fn is_before(a: vec4<u32>, b: vec4<u32>) -> bool {
    return a.x < b.x || (a.x == b.x && (a.y < b.y || (a.y == b.y && a.z < b.z)));
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let at = enter(workgroup, place) * GROUP + place;
    if at >= params.count {
        return;
    }
    if params.run == 0u {
        put_words(params.written + at, entry_of(members[at]));
        return;
    }
    let first = cloud_offsets[clouds[at]];
    let end = cloud_offsets[clouds[at] + 1u];
    let own_run = (at - first) / params.run;
    let other = min(first + (own_run ^ 1u) * params.run, end);
    let entry = words_at(params.given + at);
    var low = other;
    var high = min(other + params.run, end);
    while low < high {
        let middle = low + (high - low) / 2u;
        if is_before(words_at(params.given + middle), entry) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    put_words(params.written + at - (own_run & 1u) * params.run + (low - other), entry);
}
