// A team is LANES neighbouring threads that pass values to each other, here by subgroup shuffles.
// A team wider than the subgroup goes through workgroup memory, so any subgroup size works.
// Every thread of the workgroup must make each call.

struct Thread {
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

var<workgroup> shelf: array<vec4<u32>, GROUP>;

// Nothing promises that subgroups follow the local index, so threads are numbered by their subgroup.
fn place_of(thread: Thread) -> u32 {
    let place = thread.subgroup * thread.size + thread.lane;
    if place >= GROUP {
        scratch.fault = PARTIAL_SUBGROUP;
    }
    return min(place, GROUP - 1u);
}

fn offer(thread: Thread, value: vec4<u32>) {
    if LANES > thread.size {
        workgroupBarrier();
        shelf[place_of(thread)] = value;
        workgroupBarrier();
    }
}

// What the teammate at `place` offered. `own` is this thread's offer.
fn take(thread: Thread, own: vec4<u32>, place: u32) -> vec4<u32> {
    if LANES > thread.size {
        return shelf[place];
    }
    return subgroupShuffle(own, place & (thread.size - 1u));
}
