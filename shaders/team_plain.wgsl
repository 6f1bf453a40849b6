// A team is LANES neighbouring threads that pass values to each other, here through workgroup memory.
// Every thread of the workgroup must make each call.

// What all its threads agree on. Browsers allow barriers only under conditions that come from such values.
struct Workgroup {
    @builtin(workgroup_id) id: vec3<u32>,
}

struct Thread {
    @builtin(local_invocation_index) index: u32,
}

var<workgroup> shelf: array<vec4<u32>, GROUP>;

fn place_of(workgroup: Workgroup, thread: Thread) -> u32 {
    return thread.index;
}

fn offer(workgroup: Workgroup, place: u32, value: vec4<u32>) {
    workgroupBarrier();
    shelf[place] = value;
    workgroupBarrier();
}

// What the teammate at `place` offered. `own` is this thread's offer.
fn take(workgroup: Workgroup, own: vec4<u32>, place: u32) -> vec4<u32> {
    return shelf[place];
}
