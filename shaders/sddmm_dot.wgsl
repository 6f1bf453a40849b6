// Balanced by edges: a team owns one head of EDGES edges, and its lanes share each dot product.

override HEADS: u32;
override HEAD_WIDTH: u32 = WIDTH / HEADS;
// 1 or 4. Four products ride in one vector through the team's reduction.
override EDGES: u32;
// Floats in a row of the output. Those past the heads are zero.
override OUT_STRIDE: u32;

struct Params {
    groups: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<storage, read> indices: array<u32>;
@group(0) @binding(4) var<storage, read> targets: array<u32>;
@group(0) @binding(5) var<storage, read> x: array<X>;
@group(0) @binding(6) var<storage, read> y: array<Y>;

// Where the rows at an edge's two ends begin.
fn ends_of(edge: u32) -> vec2<u32> {
    let existing = min(edge, params.count - 1u);
    return vec2(indices[existing], targets[existing]) * ROW;
}

fn product(ends: vec2<u32>, vector: u32, head: u32) -> f32 {
    var terms = widen_x(x[ends.x + vector]) * widen_y(y[ends.y + vector]);
    if HEAD_WIDTH % 4u != 0u {
        terms = select(vec4(0.0), terms, columns_of(vector) / HEAD_WIDTH == vec4(head));
    }
    return (terms.x + terms.y) + (terms.z + terms.w);
}

fn write_edge(edge: u32, head: u32, value: f32) {
    if edge < params.count {
        out[edge * OUT_STRIDE + head] = value;
    }
}

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let team = enter(workgroup.id, place) * TEAMS + place / LANES;
    let edge = team / OUT_STRIDE * EDGES;
    let head = team % OUT_STRIDE;
    let end = select(0u, ((head + 1u) * HEAD_WIDTH + 3u) / 4u, head < HEADS);

    var ends = array(ends_of(edge), vec2(0u), vec2(0u), vec2(0u));
    if EDGES > 1u {
        ends = array(ends[0], ends_of(edge + 1u), ends_of(edge + 2u), ends_of(edge + 3u));
    }
    var totals = vec4(0.0);
    for (var vector = head * HEAD_WIDTH / 4u + place % LANES; vector < end; vector += LANES) {
        totals.x += product(ends[0], vector, head);
        if EDGES > 1u {
            totals.y += product(ends[1], vector, head);
            totals.z += product(ends[2], vector, head);
            totals.w += product(ends[3], vector, head);
        }
    }
    totals = team_sum(workgroup, place, totals);
    if place % LANES == 0u {
        write_edge(edge, head, totals.x);
        if EDGES > 1u {
            write_edge(edge + 1u, head, totals.y);
            write_edge(edge + 2u, head, totals.z);
            write_edge(edge + 3u, head, totals.w);
        }
    }
}
