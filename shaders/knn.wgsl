// A thread owns a point, and keeps its nearest neighbours so far in order: their numbers in its row of the
// graph, and their squared distances in scratch. A dispatch offers it one run of the points of its cloud.

override FINDS_ITSELF: u32;
override HAS_RADIUS: u32;
// Whether a loop that was found is removed, and whether one is then added.
override DROPS_LOOP: u32;
override ADDS_LOOP: u32;

const POINT_NOT_FINITE: u32 = 6u;

struct Params {
    groups: u32,
    count: u32,
    start: u32,
    end: u32,
    is_last: u32,
    // Vectors of scratch for each point.
    room: u32,
    // The square of the radius.
    reach: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
// Each point's number of neighbours.
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read> x: array<vec4<f32>>;
// The points cloud by cloud, each one's cloud, and where each cloud begins.
@group(0) @binding(4) var<storage, read> members: array<u32>;
@group(0) @binding(5) var<storage, read> clouds: array<u32>;
@group(0) @binding(6) var<storage, read> cloud_offsets: array<u32>;
@group(0) @binding(7) var<storage, read> offsets: array<u32>;
@group(0) @binding(8) var<storage, read_write> indices: array<u32>;

fn distance_at(point: u32, rank: u32) -> f32 {
    return scratch.partials[point * params.room + rank / 4u][rank % 4u];
}

fn put(point: u32, rank: u32, neighbour: u32, distance: f32) {
    scratch.partials[point * params.room + rank / 4u][rank % 4u] = distance;
    indices[offsets[point] + rank] = neighbour;
}

fn squared_distance(a: u32, b: u32) -> f32 {
    var sums = vec4(0.0);
    for (var vector = 0u; vector < ROW; vector++) {
        let gap = x[a * ROW + vector] - x[b * ROW + vector];
        sums += gap * gap;
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

// Settles the loops, and fills the gaps with more of them. Gives the number of real edges.
fn close_row(point: u32, found: u32) -> u32 {
    let first = offsets[point];
    var kept = first;
    for (var edge = first; edge < first + found; edge++) {
        let neighbour = indices[edge];
        indices[kept] = neighbour;
        kept += u32(DROPS_LOOP == 0u || neighbour != point);
    }
    for (var edge = kept; edge < offsets[point + 1u]; edge++) {
        indices[edge] = point;
    }
    return kept - first + ADDS_LOOP;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let member = enter(workgroup, place) * GROUP + place;
    if member >= params.count {
        return;
    }
    let point = members[member];
    // Comparisons would rank such a point anywhere.
    for (var vector = 0u; vector < select(0u, ROW, params.start == 0u); vector++) {
        if !all(finite_mask(x[point * ROW + vector])) {
            scratch.fault = POINT_NOT_FINITE;
        }
    }
    let first = cloud_offsets[clouds[member]];
    let end = min(first + params.end, cloud_offsets[clouds[member] + 1u]);
    let most = offsets[point + 1u] - offsets[point] - ADDS_LOOP;
    var found = select(u32(out[point].x), 0u, params.start == 0u);
    var farthest = distance_at(point, max(found, 1u) - 1u);

    for (var at = first + params.start; at < select(end, 0u, most == 0u); at++) {
        let other = members[at];
        let distance = squared_distance(point, other);
        let is_allowed = (FINDS_ITSELF == 1u || other != point) && (HAS_RADIUS == 0u || distance < params.reach);
        if is_allowed && (found < most || distance < farthest) {
            var rank = min(found, most - 1u);
            for (; rank > 0u && distance < distance_at(point, rank - 1u); rank--) {
                put(point, rank, indices[offsets[point] + rank - 1u], distance_at(point, rank - 1u));
            }
            put(point, rank, other, distance);
            found = min(found + 1u, most);
            farthest = distance_at(point, found - 1u);
        }
    }
    if params.is_last == 1u {
        found = close_row(point, found);
    }
    out[point] = vec4(f32(found), 0.0, 0.0, 0.0);
}
