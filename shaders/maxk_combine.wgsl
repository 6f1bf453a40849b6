// A thread owns four kept columns of a split row, and adds its pieces in a fixed order.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / FOURS < params.count {
        let split = split_at(item / FOURS);
        var total = vec4(0.0);
        for (var slot = split.start; slot < split.end; slot++) {
            total += scratch.partials[slot * FOURS + item % FOURS];
        }
        write_four(split.row, item % FOURS, total);
    }
}
