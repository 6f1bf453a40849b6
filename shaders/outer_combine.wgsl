// A thread or a few own one vector of a split row's matrix, and add its pieces in a fixed order.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let joiner = joiner_of(enter(workgroup, place), place);
    let item = joiner.item;
    let split = split_at(min(item / (HEIGHT * ROW), params.count - 1u));
    var total = vec4(0.0);
    for (var slot = split.start + joiner.first; slot < split.end; slot += params.joiners) {
        total += scratch.partials[slot * HEIGHT * ROW + item % (HEIGHT * ROW)];
    }
    total = across_joiners(place, total, false);
    if joiner.first == 0u && item / (HEIGHT * ROW) < params.count {
        store(split.row * HEIGHT + item / ROW % HEIGHT, item % ROW, total);
    }
}
