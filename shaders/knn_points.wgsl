// The points of a search, and the tree that a search in up to four dimensions builds over them in scratch.
//
// Scratch has two lists of `count` entries, then three vectors for each box, and then the distances. An entry is a
// point with its Morton code. Sorted by cloud and code, every LEAF entries get a box, then every two boxes, and so on.

const POINT_NOT_FINITE: u32 = 6u;
const LEAF_BITS: u32 = 4u;
// Added to a number below 2^30, it gives the bits of a normal float, which any device keeps.
const NORMAL: u32 = 0x20000000u;

@group(0) @binding(3) var<storage, read> x: array<vec4<f32>>;
// The points cloud by cloud, each one's cloud, and where each cloud begins.
@group(0) @binding(4) var<storage, read> members: array<u32>;
@group(0) @binding(5) var<storage, read> clouds: array<u32>;
@group(0) @binding(6) var<storage, read> cloud_offsets: array<u32>;

struct Bounds {
    low: vec4<f32>,
    high: vec4<f32>,
    // The lowest number of a point in it, without which equal points would all have to be visited.
    least: u32,
}

fn words_at(vector: u32) -> vec4<u32> {
    return bitcast<vec4<u32>>(scratch.partials[vector]) - NORMAL;
}

fn put_words(vector: u32, words: vec4<u32>) {
    scratch.partials[vector] = bitcast<vec4<f32>>(words + NORMAL);
}

fn bounds_at(vector: u32) -> Bounds {
    return Bounds(scratch.partials[vector], scratch.partials[vector + 1u], words_at(vector + 2u).x);
}

// Comparisons would rank such a point anywhere.
fn refuse_unless_finite(values: vec4<f32>) {
    if !all(finite_mask(values)) {
        scratch.fault = POINT_NOT_FINITE;
    }
}
