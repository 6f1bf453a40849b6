// Butterfly reductions over a team. Every lane gets the same bits, since each step commutes.

override LANES: u32;
override TEAMS: u32 = GROUP / LANES;

fn swap(workgroup: Workgroup, place: u32, value: vec4<f32>, distance: u32) -> vec4<f32> {
    let own = bitcast<vec4<u32>>(value);
    offer(workgroup, place, own);
    return bitcast<vec4<f32>>(take(workgroup, own, place ^ distance));
}

fn team_sum(workgroup: Workgroup, place: u32, value: vec4<f32>) -> vec4<f32> {
    var total = value;
    for (var distance = 1u; distance < LANES; distance *= 2u) {
        total += swap(workgroup, place, total, distance);
    }
    return total;
}

fn team_max(workgroup: Workgroup, place: u32, value: vec4<f32>) -> vec4<f32> {
    var peak = value;
    for (var distance = 1u; distance < LANES; distance *= 2u) {
        peak = max(peak, swap(workgroup, place, peak, distance));
    }
    return peak;
}
