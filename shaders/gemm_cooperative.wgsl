// A workgroup owns 4 × 4 cooperative matrices of sums, and a subgroup 2 × 2 of them. Factors pass through workgroup
// memory, which pads them with zeros. The matrices' file supplies SIDE, PARTS, the types and `part_of`.
//
// With two parts, the left half of the sums is for the weights as half precision holds them, and the right half for
// what that rounding lost. So weights keep 22 bits, as a half-precision run promises.

override DEPTH: u32;
override DEPTH_VECTORS: u32 = (DEPTH + 3u) / 4u;

// The sums are SPAN × SPAN, and STEP is the depth that passes through workgroup memory at once.
const SPAN: u32 = 4u * SIDE;
const STEP: u32 = 2u * SIDE;
// Vectors in a row of the workgroup's output.
const TILE: u32 = SIDE / PARTS;
override TILES: u32 = (ROW + TILE - 1u) / TILE;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(3) var<storage, read> x: array<X>;
// Its rows are padded with zeros to a multiple of four.
@group(0) @binding(4) var<storage, read> weights: array<vec4<f32>>;

var<workgroup> left: array<Factor, SPAN * STEP>;
var<workgroup> right: array<Factor, STEP * SPAN>;
// Spare subgroups must make every call too, and write to the rows past SPAN.
var<workgroup> sums: array<f32, (SPAN + 2u * SIDE) * SPAN>;

// Copies the factors from the vector of depth `inner` on. Past the last row or column it repeats that one.
fn stage(first_row: u32, first_vector: u32, inner: u32, place: u32) {
    for (var item = place; item < SPAN * STEP / 4u; item += GROUP) {
        let row = min(first_row + item / (STEP / 4u), params.count - 1u);
        let along = inner + item % (STEP / 4u);
        let depth = inner * 4u + item / SIDE;
        let vector = min(first_vector + item % TILE, ROW - 1u);
        var a = vec4(0.0);
        var b = vec4(0.0);
        if along < DEPTH_VECTORS {
            a = widen_x(x[row * DEPTH_VECTORS + along]);
        }
        if depth < DEPTH {
            b = part_of(weights[depth * ROW + vector], item % SIDE / TILE);
        }
        let at = item * 4u;
        left[at] = Factor(a.x);
        left[at + 1u] = Factor(a.y);
        left[at + 2u] = Factor(a.z);
        left[at + 3u] = Factor(a.w);
        right[at] = Factor(b.x);
        right[at + 1u] = Factor(b.y);
        right[at + 2u] = Factor(b.z);
        right[at + 3u] = Factor(b.w);
    }
}

fn sums_at(at: u32) -> vec4<f32> {
    return vec4(sums[at], sums[at + 1u], sums[at + 2u], sums[at + 3u]);
}

@compute @workgroup_size(GROUP)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) place: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_size) subgroup_size: u32,
) {
    let group = enter(workgroup, place);
    let first_row = group / TILES * SPAN;
    let first_vector = group % TILES * TILE;
    if subgroups * subgroup_size != GROUP {
        scratch.fault = PARTIAL_SUBGROUP;
    }
    // Fewer than four subgroups take the quarters in turns.
    for (var turn = 0u; turn < 4u; turn += subgroups) {
        let quarter = min(turn + subgroup, 4u);
        let top = quarter / 2u * 2u * SIDE;
        let column = quarter % 2u * 2u * SIDE;
        var upper_left = Sums();
        var upper_right = Sums();
        var lower_left = Sums();
        var lower_right = Sums();
        for (var inner = 0u; inner < DEPTH_VECTORS; inner += STEP / 4u) {
            workgroupBarrier();
            stage(first_row, first_vector, inner, place);
            workgroupBarrier();
            for (var depth = 0u; depth < STEP; depth += SIDE) {
                let upper = coopLoadT<Left>(&left[top % SPAN * STEP + depth], STEP);
                let lower = coopLoadT<Left>(&left[(top % SPAN + SIDE) * STEP + depth], STEP);
                let first = coopLoadT<Right>(&right[depth * SPAN + column], SPAN);
                let second = coopLoadT<Right>(&right[depth * SPAN + column + SIDE], SPAN);
                upper_left = coopMultiplyAdd(upper, first, upper_left);
                upper_right = coopMultiplyAdd(upper, second, upper_right);
                lower_left = coopMultiplyAdd(lower, first, lower_left);
                lower_right = coopMultiplyAdd(lower, second, lower_right);
            }
        }
        coopStoreT(upper_left, &sums[top * SPAN + column], SPAN);
        coopStoreT(upper_right, &sums[top * SPAN + column + SIDE], SPAN);
        coopStoreT(lower_left, &sums[(top + SIDE) * SPAN + column], SPAN);
        coopStoreT(lower_right, &sums[(top + SIDE) * SPAN + column + SIDE], SPAN);
    }
    workgroupBarrier();
    for (var item = place; item < SPAN * TILE; item += GROUP) {
        let at = item / TILE * SPAN + item % TILE * 4u;
        var total = sums_at(at);
        if PARTS == 2u {
            total += sums_at(at + SPAN / 2u) * 0x1p-11f;
        }
        let row = first_row + item / TILE;
        let vector = first_vector + item % TILE;
        if row < params.count && vector < ROW {
            store(row, vector, total);
        }
    }
}
