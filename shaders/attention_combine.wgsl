// A thread owns one vector of a split row, and brings its pieces to the row's largest score.

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let vector = item % ROW;
    if item / ROW < params.count {
        let split = split_at(item / ROW);
        var peak = vec4(-LARGEST);
        for (var slot = split.start; slot < split.end; slot++) {
            peak = max(peak, saved_state(slot, vector).peak);
        }
        var sum = vec4(0.0);
        var total = vec4(0.0);
        for (var slot = split.start; slot < split.end; slot++) {
            let state = saved_state(slot, vector);
            let shrink = per_head(decay(state.peak - peak));
            sum += state.sum * shrink;
            total += scratch.partials[slot * SLOT + vector] * shrink;
        }
        store(split.row, vector, total / sum);
    }
}
