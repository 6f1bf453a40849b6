// Brute force in many dimensions. A thread owns a point, and the workgroup copies 16 candidates at a time to its own
// memory, 16 vectors of each. A dispatch takes one run of the candidates of the clouds that the workgroup touches.

const TILE: u32 = 16u;

struct Params {
    groups: u32,
    count: u32,
    start: u32,
    end: u32,
    is_last: u32,
    // The square of the radius.
    reach: f32,
}

@group(0) @binding(0) var<uniform> params: Params;

var<workgroup> tile: array<vec4<f32>, 256>;

fn square(own: vec4<f32>, at: u32) -> f32 {
    return dot(tile[at] - own, tile[at] - own);
}

// For four candidates, the first of which has this vector at `at`.
fn squares(own: vec4<f32>, at: u32) -> vec4<f32> {
    return vec4(square(own, at), square(own, at + TILE), square(own, at + 2u * TILE), square(own, at + 3u * TILE));
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    enter(workgroup, place);
    // Not from `enter`, whose result a compiler cannot prove to be the same in every thread.
    let first_member = (workgroup.y * GROUPS_PER_LINE + workgroup.x) * GROUP;
    let base = cloud_offsets[clouds[min(first_member, params.count - 1u)]];
    let stop = min(base + params.end, cloud_offsets[clouds[min(first_member + GROUP, params.count) - 1u] + 1u]);
    let is_real = first_member + place < params.count;
    let member = min(first_member + place, params.count - 1u);
    let point = members[member];
    let first = cloud_offsets[clouds[member]];
    let end = min(stop, cloud_offsets[clouds[member] + 1u]);
    if is_real {
        resume(point, select(u32(out[point].x), 0u, params.start == 0u), 0u);
    }

    for (var start = base + params.start; start < stop; start += TILE) {
        var sums = mat4x4<f32>();
        for (var strip = 0u; strip < ROW; strip += TILE) {
            workgroupBarrier();
            for (var at = place; at < TILE * TILE; at += GROUP) {
                tile[at] = x[members[min(start + at / TILE, stop - 1u)] * ROW + min(strip + at % TILE, ROW - 1u)];
                refuse_unless_finite(tile[at]);
            }
            workgroupBarrier();
            for (var vector = 0u; vector < min(TILE, ROW - strip); vector++) {
                let own = x[point * ROW + strip + vector];
                sums += mat4x4(
                    squares(own, vector), squares(own, vector + 64u), squares(own, vector + 128u), squares(own, vector + 192u),
                );
            }
        }
        // The sums are shifted through their first element, since an index that varies would take them out of registers.
        for (var at = start; at < start + TILE; at++) {
            if is_real && at >= first && at < end {
                offer(sums[0].x, members[at]);
            }
            sums = mat4x4(
                vec4(sums[0].yzw, sums[1].x), vec4(sums[1].yzw, sums[2].x), vec4(sums[2].yzw, sums[3].x), sums[3].yzww,
            );
        }
    }
    if is_real && params.is_last == 1u {
        close_row();
    } else if is_real {
        out[point] = vec4(f32(nearest.found), 0.0, 0.0, 0.0);
    }
}
