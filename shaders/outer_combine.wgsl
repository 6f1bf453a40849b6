// A thread owns one vector of a split row's matrix, and adds its pieces in a fixed order.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / (HEIGHT * ROW) < params.count {
        let split = split_at(item / (HEIGHT * ROW));
        var total = vec4(0.0);
        for (var slot = split.start; slot < split.end; slot++) {
            total += scratch.partials[slot * HEIGHT * ROW + item % (HEIGHT * ROW)];
        }
        store(split.row * HEIGHT + item / ROW % HEIGHT, item % ROW, total);
    }
}
