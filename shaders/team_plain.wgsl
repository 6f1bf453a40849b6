// A team is LANES neighbouring threads that pass values to each other, here through workgroup memory.
// Every thread of the workgroup must make each call.

struct Thread {
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
}

var<workgroup> shelf: array<vec4<u32>, GROUP>;

fn place_of(thread: Thread) -> u32 {
    return thread.index;
}

fn offer(thread: Thread, value: vec4<u32>) {
    workgroupBarrier();
    shelf[thread.index] = value;
    workgroupBarrier();
}

// What the teammate at `place` offered. `own` is this thread's offer.
fn take(thread: Thread, own: vec4<u32>, place: u32) -> vec4<u32> {
    return shelf[place];
}
