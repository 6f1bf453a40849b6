// Each thread reads its factors straight from storage, and leaves their reuse to the cache.

fn left(row: u32, inner: u32) -> vec4<f32> {
    return load_left(row, inner);
}

fn right(depth: u32, vector: u32) -> vec4<f32> {
    return load_right(depth, vector);
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let tile = tile_of(enter(workgroup, place));
    let end = min((tile.slice + 1u) * SLICE, DEPTH_VECTORS);
    for (var inner = tile.slice * SLICE; inner < end; inner++) {
        multiply(tile.row + place / LANES, inner, tile.vector + place % LANES);
    }
    finish(tile, place);
}
