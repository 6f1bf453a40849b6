// A thread moves one number between an application's rows and the plan's own, which are padded and may be in
// another order. Numbers go as bits, so that fast math cannot hide what is not finite.

override INWARD: u32;

const INPUT_NOT_FINITE: u32 = 3u;
const OUTPUT_NOT_FINITE: u32 = 4u;
const EXPONENT: u32 = 0x7f800000u;
const NAN: u32 = 0x7fc00000u;

struct Params {
    groups: u32,
    count: u32,
    stride: u32,
    is_ordered: u32,
    outer_first: u32,
    outer_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<u32>;
@group(0) @binding(3) var<storage, read> x: array<u32>;
// The application's row for each of the plan's.
@group(0) @binding(4) var<storage, read> order: array<u32>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let inner = enter(workgroup, place) * GROUP + place;
    var row = inner / params.stride;
    let column = inner % params.stride;
    if row >= params.count {
        return;
    }
    if column >= WIDTH {
        if INWARD != 0u {
            out[inner] = 0u;
        }
        return;
    }
    if params.is_ordered != 0u {
        row = order[row];
    }
    let outer = params.outer_first + row * params.outer_stride + column;
    let bits = x[select(inner, outer, INWARD != 0u)];
    let is_finite = (bits & EXPONENT) != EXPONENT;
    if INWARD != 0u {
        out[inner] = select(0u, bits, is_finite);
        if !is_finite {
            scratch.fault = INPUT_NOT_FINITE;
        }
    } else if scratch.fault != 0u && scratch.fault != OUTPUT_NOT_FINITE {
        // Whoever reads on without asking how it went must not get plausible numbers.
        out[outer] = NAN;
    } else {
        out[outer] = bits;
        if !is_finite {
            scratch.fault = OUTPUT_NOT_FINITE;
        }
    }
}
