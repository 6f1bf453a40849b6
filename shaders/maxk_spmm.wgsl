// A team owns a tile of one piece's row, held in workgroup memory, and adds each edge's kept values into
// their own columns. A row's columns differ, so lanes collide only across edges, and a barrier parts those.

override LANES: u32;
override TEAMS: u32 = GROUP / LANES;
override REDUCE: u32;
// Weights per edge: 0 or 1.
override HEADS: u32;
// In vectors.
override TILE: u32;
override TILES: u32 = (ROW + TILE - 1u) / TILE;

const MEAN: u32 = 1u;

struct Params {
    groups: u32,
    count: u32,
    weight_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(6) var<storage, read> x: array<vec4<u32>>;
@group(0) @binding(7) var<storage, read> weights: array<f32>;

var<workgroup> totals: array<f32, 4u * TILE * TEAMS>;
var<private> own_totals: u32;
var<private> first_column: u32;

fn add_entry(slot: u32, column: u32, value: f32) {
    if (K % 4u == 0u || slot < K) && (TILES == 1u || column - first_column < 4u * TILE) {
        totals[own_totals + column - first_column] += value;
    }
}

fn add_four(start: u32, four: u32, columns: vec4<u32>, weight: f32) {
    if 4u * four < K {
        let values = bitcast<vec4<f32>>(x[start + four]) * weight;
        add_entry(4u * four, columns.x, values.x);
        add_entry(4u * four + 1u, columns.y, values.y);
        add_entry(4u * four + 2u, columns.z, values.z);
        add_entry(4u * four + 3u, columns.w, values.w);
    }
}

// The columns of four entries, which lie in this vector of them.
fn unpacked(words: vec4<u32>, four: u32) -> vec4<u32> {
    if COLUMN_BITS == 8u {
        return (vec4(words[four % 4u]) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu);
    } else if COLUMN_BITS == 16u {
        return (select(words.xxyy, words.zzww, four % 2u == 1u) >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
    }
    return words;
}

fn add_edge(edge: u32, lane: u32) {
    let start = indices[edge] * (KEPT_ROW / 4u);
    var weight = 1.0;
    if HEADS == 1u {
        weight = weights[edge * params.weight_stride];
    }
    if LANES == 1u && COLUMN_BITS == 8u {
        // One load of columns serves sixteen entries.
        for (var four = 0u; 4u * four < K; four += 4u) {
            let words = x[start + (COLUMNS_AT + four) / 4u];
            add_four(start, four, unpacked(words, 0u), weight);
            add_four(start, four + 1u, unpacked(words, 1u), weight);
            add_four(start, four + 2u, unpacked(words, 2u), weight);
            add_four(start, four + 3u, unpacked(words, 3u), weight);
        }
    } else {
        for (var four = lane; 4u * four < K; four += LANES) {
            add_four(start, four, unpacked(x[start + COLUMNS_AT / 4u + four * COLUMN_BITS / 32u], four), weight);
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let lane = place % LANES;
    let team = enter(workgroup, place) * TEAMS + place / LANES;
    let piece = piece_or_none(team / TILES);
    own_totals = place / LANES * 4u * TILE;
    first_column = team % TILES * 4u * TILE;
    for (var column = lane; column < 4u * TILE; column += LANES) {
        totals[own_totals + column] = 0.0;
    }

    if LANES == 1u {
        for (var edge = piece.start; edge < piece.end; edge++) {
            add_edge(edge, 0u);
        }
    } else {
        // Pieces come longest first, so the workgroup's first one sets a count that all its threads share.
        let longest = piece_or_none((workgroup.y * GROUPS_PER_LINE + workgroup.x) * TEAMS / TILES);
        for (var done = 0u; done < longest.end - longest.start; done++) {
            workgroupBarrier();
            if piece.start + done < piece.end {
                add_edge(piece.start + done, lane);
            }
        }
        workgroupBarrier();
    }

    let end = select(0u, min(TILE, ROW - first_column / 4u), team / TILES < params.count);
    for (var own = lane; own < end; own += LANES) {
        let at = own_totals + 4u * own;
        let total = vec4(totals[at], totals[at + 1u], totals[at + 2u], totals[at + 3u]);
        let vector = first_column / 4u + own;
        if piece.slot == WHOLE_ROW {
            store(piece.row, vector, total / select(1.0, f32(max(piece.end - piece.start, 1u)), REDUCE == MEAN));
        } else {
            scratch.partials[piece.slot * ROW + vector] = total;
        }
    }
}
