// A thread owns VECTORS vectors of one row, THREADS apart. The planner supplies `locate` and `formula`.

override VECTORS: u32;
override THREADS: u32 = (ROW + VECTORS - 1u) / VECTORS;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let row = item / THREADS;
    if row < params.count {
        locate(row, 0u);
        for (var vector = item % THREADS; vector < ROW; vector += THREADS) {
            store(row, vector, formula(vector));
        }
    }
}
