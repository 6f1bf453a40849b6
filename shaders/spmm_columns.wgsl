// Column tiles for wide rows: LANES threads own a tile of one piece's row, and all pieces of one tile come before the
// next tile. Only that tile's columns of the sources are read meanwhile, so they can stay in the last-level cache.

override LANES: u32;
override SPREAD: u32 = LANES;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let team = enter(workgroup, place) * (GROUP / LANES) + place / LANES;
    if team / params.count < TILES {
        let piece = piece_at(team % params.count);
        begin(team / params.count, place % LANES);
        walk(piece.start, piece.end, 1u);
        finish(piece);
    }
}
