// A thread owns a box, and puts it around `fan` consecutive points or boxes.

const OF_MEMBERS: u32 = 0u;
const OF_ENTRIES: u32 = 1u;

struct Params {
    groups: u32,
    count: u32,
    kind: u32,
    fan: u32,
    // The number of what it is around, and the vectors of scratch at which those and the new boxes begin.
    inner_count: u32,
    inner: u32,
    outer: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

fn inner_bounds(at: u32) -> Bounds {
    var point: u32;
    if params.kind == OF_MEMBERS {
        point = members[at];
    } else if params.kind == OF_ENTRIES {
        point = words_at(params.inner + at).z;
    } else {
        return bounds_at(params.inner + 3u * at);
    }
    refuse_unless_finite(x[point]);
    return Bounds(x[point], x[point], point);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item < params.count {
        var bounds = inner_bounds(item * params.fan);
        for (var at = item * params.fan + 1u; at < min((item + 1u) * params.fan, params.inner_count); at++) {
            let next = inner_bounds(at);
            bounds = Bounds(min(bounds.low, next.low), max(bounds.high, next.high), min(bounds.least, next.least));
        }
        scratch.partials[params.outer + 3u * item] = bounds.low;
        scratch.partials[params.outer + 3u * item + 1u] = bounds.high;
        put_words(params.outer + 3u * item + 2u, vec4(bounds.least));
    }
}
