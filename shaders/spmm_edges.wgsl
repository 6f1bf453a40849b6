// Lanes over edges, for narrow rows: a team owns a piece, and each thread takes every LANES-th edge.

const SPREAD: u32 = 1u;

fn across_team(workgroup: Workgroup, place: u32, total: vec4<f32>) -> vec4<f32> {
    if REDUCE == MAX {
        return team_max(workgroup, place, total);
    } else if REDUCE == MIN {
        return -team_max(workgroup, place, -total);
    }
    return team_sum(workgroup, place, total);
}

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let team = enter(workgroup.id, place) * TEAMS + place / LANES;
    let piece = piece_or_none(team / TILES);
    begin(team % TILES, 0u);
    walk(piece.start + place % LANES, piece.end, LANES);

    totals[0] = across_team(workgroup, place, totals[0]);
    if VECTORS > 1u {
        totals[1] = across_team(workgroup, place, totals[1]);
    }
    if VECTORS > 2u {
        totals[2] = across_team(workgroup, place, totals[2]);
        totals[3] = across_team(workgroup, place, totals[3]);
    }
    if place % LANES == 0u && team / TILES < params.count {
        finish(piece);
    }
}
