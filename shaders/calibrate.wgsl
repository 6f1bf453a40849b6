// Measures a device. A thread does STEPS steps of one kind of work on a table of ROW-vector rows.

override PROBE: u32;
override STEPS: u32;
const COPY: u32 = 0u;
// ROW neighbouring threads read a row that a hash picks, as an SpMM's do.
const GATHER: u32 = 1u;
// 64 floating-point operations a step, in eight chains.
const ARITHMETIC: u32 = 2u;

struct Params {
    groups: u32,
    // Rows in the table: a power of two.
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read> x: array<vec4<f32>>;

fn random_row(seed: u32) -> u32 {
    let mixed = seed * 0x9e3779b1u;
    return (((mixed ^ (mixed >> 15u)) * 0x85ebca6bu) >> 8u) & (params.count - 1u);
}

fn random_vector(item: u32, turn: u32) -> vec4<f32> {
    return x[random_row(item / ROW * STEPS + turn) * ROW + item % ROW];
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let group = enter(workgroup, place);
    let item = group * GROUP + place;
    if group >= params.groups {
        return;
    }
    if PROBE == COPY {
        for (var turn = 0u; turn < STEPS; turn++) {
            let at = (group * STEPS + turn) * GROUP + place;
            out[at] = x[at];
        }
    } else if PROBE == GATHER {
        var total = vec4(0.0);
        for (var turn = 0u; turn < STEPS; turn += 4u) {
            total += random_vector(item, turn) + random_vector(item, turn + 1u);
            total += random_vector(item, turn + 2u) + random_vector(item, turn + 3u);
        }
        out[item] = total;
    } else {
        let seed = x[place] + vec4(0.1, 0.2, 0.3, 0.4);
        var a = mat4x4(seed, seed + 1.0, seed + 2.0, seed + 3.0);
        var b = a * 1.5;
        let offset = a;
        for (var turn = 0u; turn < STEPS; turn++) {
            a = a * seed.x + offset;
            b = b * seed.y + offset;
        }
        out[item] = (a + b) * vec4(1.0);
    }
}
