// A team is LANES neighbouring threads that pass values to each other, here by subgroup shuffles.
// A team wider than the subgroup goes through workgroup memory, so any subgroup size works.
// Every thread of the workgroup must make each call.

struct Workgroup {
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(subgroup_size) subgroup_size: u32,
}

struct Thread {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

var<workgroup> shelf: array<vec4<u32>, GROUP>;

// Nothing promises that subgroups follow the local index, so threads are numbered by their subgroup.
fn place_of(workgroup: Workgroup, thread: Thread) -> u32 {
    let place = thread.subgroup * workgroup.subgroup_size + thread.lane;
    if place >= GROUP {
        scratch.fault = PARTIAL_SUBGROUP;
    }
    return min(place, GROUP - 1u);
}

fn offer(workgroup: Workgroup, place: u32, value: vec4<u32>) {
    if LANES > workgroup.subgroup_size {
        workgroupBarrier();
        shelf[place] = value;
        workgroupBarrier();
    }
}

// What the teammate at `place` offered. `own` is this thread's offer.
fn take(workgroup: Workgroup, own: vec4<u32>, place: u32) -> vec4<u32> {
    if LANES > workgroup.subgroup_size {
        return shelf[place];
    }
    return subgroupShuffle(own, place & (workgroup.subgroup_size - 1u));
}
