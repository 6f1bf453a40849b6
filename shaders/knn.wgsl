// What the searches share. A thread owns a point, and keeps its nearest neighbours so far in order: their numbers in
// its row of the graph, and their squared distances in scratch. Ties go to the lower number.

override FINDS_ITSELF: u32;
override HAS_RADIUS: u32;
// Whether a loop that was found is removed, and whether one is then added.
override DROPS_LOOP: u32;
override ADDS_LOOP: u32;

// Each point's number of neighbours.
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;
@group(0) @binding(7) var<storage, read> offsets: array<u32>;
@group(0) @binding(8) var<storage, read_write> indices: array<u32>;

struct Nearest {
    point: u32,
    // Where its row begins in `indices`, and its distances in scratch.
    first: u32,
    distances: u32,
    most: u32,
    found: u32,
    // The last of those found.
    farthest: f32,
    farthest_point: u32,
}

var<private> nearest: Nearest;

fn distance_at(rank: u32) -> f32 {
    return scratch.partials[nearest.distances + rank / 4u][rank % 4u];
}

fn put(rank: u32, neighbour: u32, distance: f32) {
    scratch.partials[nearest.distances + rank / 4u][rank % 4u] = distance;
    indices[nearest.first + rank] = neighbour;
}

fn note_farthest() {
    if nearest.found > 0u {
        nearest.farthest = distance_at(nearest.found - 1u);
        nearest.farthest_point = indices[nearest.first + nearest.found - 1u];
    }
}

// All points' distances begin at the vector `distances` of scratch. No two share a vector, which threads would race on.
fn resume(point: u32, found: u32, distances: u32) {
    let first = offsets[point];
    nearest = Nearest(point, first, distances + first / 4u + point, offsets[point + 1u] - first - ADDS_LOOP, found, 0.0, 0u);
    note_farthest();
}

fn precedes(distance: f32, point: u32, other_distance: f32, other: u32) -> bool {
    return distance < other_distance || (distance == other_distance && point < other);
}

fn would_keep(distance: f32, point: u32) -> bool {
    let beats_one = nearest.found > 0u && precedes(distance, point, nearest.farthest, nearest.farthest_point);
    return (HAS_RADIUS == 0u || distance < params.reach) && (nearest.found < nearest.most || beats_one);
}

fn offer(distance: f32, other: u32) {
    if would_keep(distance, other) && (FINDS_ITSELF == 1u || other != nearest.point) {
        var rank = min(nearest.found, nearest.most - 1u);
        for (; rank > 0u; rank--) {
            let before = indices[nearest.first + rank - 1u];
            if !precedes(distance, other, distance_at(rank - 1u), before) {
                break;
            }
            put(rank, before, distance_at(rank - 1u));
        }
        put(rank, other, distance);
        nearest.found = min(nearest.found + 1u, nearest.most);
        note_farthest();
    }
}

// Settles the loops, fills the gaps with more of them, and writes the number of real edges.
fn close_row() {
    var kept = nearest.first;
    for (var edge = nearest.first; edge < nearest.first + nearest.found; edge++) {
        let neighbour = indices[edge];
        indices[kept] = neighbour;
        kept += u32(DROPS_LOOP == 0u || neighbour != nearest.point);
    }
    for (var edge = kept; edge < offsets[nearest.point + 1u]; edge++) {
        indices[edge] = nearest.point;
    }
    out[nearest.point] = vec4(f32(kept - nearest.first + ADDS_LOOP), 0.0, 0.0, 0.0);
}
