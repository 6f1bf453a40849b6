// What every kernel shares: its place in a dispatch, the scratch buffer, and proof that it ran.
// A kernel declares `params`, with `groups` among its members.

override GROUP: u32;
// The columns of a row, and the vectors that they take.
override WIDTH: u32;
override ROW: u32 = (WIDTH + 3u) / 4u;

// Metal's fast math has no infinities.
const LARGEST: f32 = 3.4028234e38;
const OVERFLOWED_HALF: u32 = 1u;
const PARTIAL_SUBGROUP: u32 = 2u;

struct Scratch {
    // Counts dispatches that reached their last workgroup, since a driver may drop work and say nothing.
    finished: u32,
    fault: u32,
    partials: array<vec4<f32>>,
}

@group(0) @binding(1) var<storage, read_write> scratch: Scratch;

// Past 65,535 workgroups a dispatch has several lines. They are short, so that the last has few spares.
const GROUPS_PER_LINE: u32 = 2048u;

fn enter(workgroup: vec3<u32>, place: u32) -> u32 {
    let group = workgroup.y * GROUPS_PER_LINE + workgroup.x;
    if place == 0u && group + 1u == params.groups {
        scratch.finished += 1u;
    }
    return group;
}

fn columns_of(vector: u32) -> vec4<u32> {
    return vec4(vector * 4u) + vec4(0u, 1u, 2u, 3u);
}

// Told by the bits, since fast math takes it that there are no NaNs.
fn nan_mask(x: vec4<f32>) -> vec4<bool> {
    return (bitcast<vec4<u32>>(x) & vec4(0x7fffffffu)) > vec4(0x7f800000u);
}

fn finite_mask(x: vec4<f32>) -> vec4<bool> {
    return (bitcast<vec4<u32>>(x) & vec4(0x7fffffffu)) < vec4(0x7f800000u);
}

// exp(x), for x up to 0. As on the CPU it is exactly zero below -80, so that a score of minus infinity masks its
// entry; some drivers give NaN far out. A NaN is passed on, which `max` and some drivers' `exp` would not do.
fn decay(x: vec4<f32>) -> vec4<f32> {
    let bits = bitcast<vec4<u32>>(x);
    // Negative numbers have larger bits the larger they are, and these are those of -80.
    let power = select(exp(max(x, vec4(-80.0))), vec4(0.0), bits > vec4(0xc2a00000u));
    return select(power, x, nan_mask(x));
}
