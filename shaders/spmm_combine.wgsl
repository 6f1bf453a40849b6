// A thread owns one vector of a split row, and joins its pieces in a fixed order.

const SPREAD: u32 = 1u;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / ROW < params.count {
        let split = split_at(item / ROW);
        var total = nothing();
        for (var slot = split.start; slot < split.end; slot++) {
            total = join(total, scratch.partials[slot * ROW + item % ROW]);
        }
        store_row(split.row, item % ROW, total, split.degree);
    }
}
