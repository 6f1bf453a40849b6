// A thread owns the point of a sorted entry. It visits entries in the order of `at ^ turn`, which takes nearer
// subtrees first and needs no stack, and passes over each subtree whose box is too far. After `steps` it leaves its
// progress in the list that the sort no longer needs, for the next dispatch.

const DONE: u32 = 0x3fffffffu;

struct Params {
    groups: u32,
    count: u32,
    is_first: u32,
    steps: u32,
    // The vector of scratch at which the sorted list begins: 0 or `count`.
    sorted: u32,
    // Twice the leaves, rounded up to a power of two. Each level has room for half the boxes of the one below.
    boxes: u32,
    // The square of the radius.
    reach: f32,
}

@group(0) @binding(0) var<uniform> params: Params;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let at = enter(workgroup, place) * GROUP + place;
    if at >= params.count {
        return;
    }
    let saved = params.count - params.sorted + at;
    let progress = select(words_at(saved), vec4(0u), params.is_first == 1u);
    if progress.z == DONE {
        return;
    }
    let first = cloud_offsets[clouds[at]];
    let last = cloud_offsets[clouds[at] + 1u] - 1u;
    let turns = 2u << firstLeadingBit((first ^ last) | 1u);
    let point = words_at(params.sorted + at).z;
    let own = x[point];
    resume(point, progress.z, 2u * params.count + 3u * params.boxes);

    var turn = progress.x;
    // The subtree at hand has 2^height entries.
    var height = progress.y;
    for (var taken = 0u; taken < params.steps && turn < turns; taken++) {
        let node = (at ^ turn) >> height;
        let is_in_cloud = node >= first >> height && node <= last >> height;
        if is_in_cloud && height == 0u {
            let other = words_at(params.sorted + node).z;
            offer(dot(x[other] - own, x[other] - own), other);
        } else if is_in_cloud {
            let level = params.boxes - (params.boxes >> (height - LEAF_BITS));
            let bounds = bounds_at(2u * params.count + 3u * (level + node));
            let gap = min(max(own, bounds.low), bounds.high) - own;
            if would_keep(dot(gap, gap), bounds.least) {
                height = select(height - 1u, 0u, height == LEAF_BITS);
                continue;
            }
        }
        turn += 1u << height;
        height = select(0u, firstTrailingBit(turn), firstTrailingBit(turn) >= LEAF_BITS);
    }
    if turn >= turns {
        close_row();
    }
    put_words(saved, vec4(turn, height, select(nearest.found, DONE, turn >= turns), 0u));
}
