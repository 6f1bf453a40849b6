// Merge path: LANES threads own a tile of an equal share of rows plus edges, which may be many short rows.

override LANES: u32;
override SPREAD: u32 = LANES;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let team = enter(workgroup, place) * (GROUP / LANES) + place / LANES;
    if team / TILES < params.count {
        // The shares follow the pieces in their table.
        let share = pieces[params.first_share + team / TILES];
        for (var index = share.x; index < share.y; index++) {
            let piece = piece_at(index);
            begin(team % TILES, place % LANES);
            walk(piece.start, piece.end, 1u);
            finish(piece);
        }
    }
}
