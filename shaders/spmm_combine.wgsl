// A thread or a few own one vector of a split row, and join its pieces in a fixed order.

const SPREAD: u32 = 1u;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let joiner = joiner_of(enter(workgroup, place), place);
    let vector = joiner.item % ROW;
    let split = split_at(min(joiner.item / ROW, params.count - 1u));
    var total = nothing();
    for (var slot = split.start + joiner.first; slot < split.end; slot += params.joiners) {
        total = join(total, scratch.partials[slot * ROW + vector]);
    }
    let sign = select(1.0, -1.0, REDUCE == MIN);
    total = sign * across_joiners(place, sign * total, REDUCE >= MAX);
    if joiner.first == 0u && joiner.item / ROW < params.count {
        store_row(split.row, vector, total, split.degree);
    }
}
