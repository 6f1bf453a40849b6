// Lanes over columns with staged indices: a team owns a tile of one piece's row. It loads LANES edges
// in one coalesced read and passes them round, so no thread loads an index that another has.

override SPREAD: u32 = LANES;

fn staged(workgroup: Workgroup, own: vec4<u32>, place: u32) -> Edge {
    let words = take(workgroup, own, place);
    return Edge(words.x, words.y, bitcast<f32>(words.z), words.w != 0u);
}

@compute @workgroup_size(GROUP)
fn main(workgroup: Workgroup, thread: Thread) {
    let place = place_of(workgroup, thread);
    let lane = place % LANES;
    let team = enter(workgroup.id, place) * TEAMS + place / LANES;
    let piece = piece_or_none(team / TILES);
    begin(team % TILES, lane);

    // Pieces come longest first, so the workgroup's first one sets a count that all its threads share.
    let first_team = (workgroup.id.y * GROUPS_PER_LINE + workgroup.id.x) * TEAMS;
    let longest = piece_or_none(first_team / TILES);
    let count = longest.end - longest.start;
    for (var done = 0u; done < count; done += LANES) {
        // An absent edge stands on edge 0 and node 0, which exist, and adds nothing.
        var own = vec4(0u);
        if piece.start + done + lane < piece.end {
            let edge = edge_at(piece.start + done + lane);
            own = vec4(edge.index, edge.source, bitcast<u32>(edge.weight), 1u);
        }
        offer(workgroup, place, own);
        for (var turn = 0u; turn < min(LANES, count - done); turn += UNROLL) {
            let at = place - lane + turn;
            let edge = staged(workgroup, own, at);
            if UNROLL > 1u {
                let second = staged(workgroup, own, at + 1u);
                add_four(edge, second, staged(workgroup, own, at + 2u), staged(workgroup, own, at + 3u));
            } else {
                add(edge);
            }
        }
    }
    if team / TILES < params.count {
        finish(piece);
    }
}
