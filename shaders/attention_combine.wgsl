// A thread or a few own one vector of a split row, and bring its pieces to the row's largest score.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let joiner = joiner_of(enter(workgroup, place), place);
    let vector = joiner.item % ROW;
    let split = split_at(min(joiner.item / ROW, params.count - 1u));
    var peak = vec4(-LARGEST);
    for (var slot = split.start + joiner.first; slot < split.end; slot += params.joiners) {
        peak = max(peak, saved_state(slot, vector).peak);
    }
    peak = across_joiners(place, peak, true);
    var sum = vec4(0.0);
    var total = vec4(0.0);
    for (var slot = split.start + joiner.first; slot < split.end; slot += params.joiners) {
        let state = saved_state(slot, vector);
        let shrink = per_head(decay(state.peak - peak));
        sum += state.sum * shrink;
        total += scratch.partials[slot * SLOT + vector] * shrink;
    }
    sum = across_joiners(place, sum, false);
    total = across_joiners(place, total, false);
    if joiner.first == 0u && joiner.item / ROW < params.count {
        store(split.row, vector, total / sum);
    }
}
