// Replaces states in place. A thread owns one vector of one tensor, and reads all that it needs before it writes.
// The planner supplies the bindings and `update`, which numbers the vectors of all tensors one after the other.

struct Params {
    groups: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

// Readers multiply the padding by zero, so it must be finite.
fn padded(value: vec4<f32>, vector: u32, width: u32) -> vec4<f32> {
    return select(vec4(0.0), value, columns_of(vector) < vec4(width));
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    update(enter(workgroup, place) * GROUP + place);
}
