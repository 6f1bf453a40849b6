// A thread owns VECTORS vectors of one piece's row, and works out each edge's message with the planner's
// `formula` as it walks, so that nothing is stored per edge.

override SPREAD: u32 = (ROW + VECTORS - 1u) / VECTORS;

fn take_in(accumulator: u32) -> vec4<f32> {
    let vector = min(first_vector + accumulator * SPREAD, ROW - 1u);
    let values = formula(vector);
    if REDUCE >= MAX {
        return refusing_nan(select(vec4(0.0), values, columns_of(vector) < vec4(WIDTH)));
    }
    return values;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / SPREAD < params.count {
        let piece = piece_at(item / SPREAD);
        begin(0u, item % SPREAD);
        for (var edge = piece.start; edge < piece.end; edge++) {
            locate(edge, piece.row);
            totals[0] = join(totals[0], take_in(0u));
            if VECTORS > 1u {
                totals[1] = join(totals[1], take_in(1u));
            }
            if VECTORS > 2u {
                totals[2] = join(totals[2], take_in(2u));
                totals[3] = join(totals[3], take_in(3u));
            }
        }
        finish(piece);
    }
}
