// A thread owns one vector of the output, and adds the slices of a split depth in a fixed order.

override SPLIT: u32;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / ROW < params.count {
        var total = vec4(0.0);
        for (var slice = 0u; slice < SPLIT; slice++) {
            total += scratch.partials[slice * params.count * ROW + item];
        }
        store(item / ROW, item % ROW, total);
    }
}
