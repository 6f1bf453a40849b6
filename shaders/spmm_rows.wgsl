// Lanes over columns: LANES threads own a tile of one piece's row, and each walks all its edges.

override LANES: u32;
override SPREAD: u32 = LANES;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let team = enter(workgroup, place) * (GROUP / LANES) + place / LANES;
    if team / TILES < params.count {
        let piece = piece_at(team / TILES);
        begin(team % TILES, place % LANES);
        walk(piece.start, piece.end, 1u);
        finish(piece);
    }
}
