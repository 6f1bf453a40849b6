// Butterfly reductions over a team. Every lane gets the same bits, since each step commutes.

override LANES: u32;
override TEAMS: u32 = GROUP / LANES;

fn swap(thread: Thread, value: vec4<f32>, distance: u32) -> vec4<f32> {
    let own = bitcast<vec4<u32>>(value);
    offer(thread, own);
    return bitcast<vec4<f32>>(take(thread, own, place_of(thread) ^ distance));
}

fn team_sum(thread: Thread, value: vec4<f32>) -> vec4<f32> {
    var total = value;
    for (var distance = 1u; distance < LANES; distance *= 2u) {
        total += swap(thread, total, distance);
    }
    return total;
}

fn team_max(thread: Thread, value: vec4<f32>) -> vec4<f32> {
    var peak = value;
    for (var distance = 1u; distance < LANES; distance *= 2u) {
        peak = max(peak, swap(thread, peak, distance));
    }
    return peak;
}
