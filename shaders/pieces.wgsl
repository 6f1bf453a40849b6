// The host cuts rows into pieces of bounded length, which balances work and keeps every loop short.

// The slot of a piece that is its whole row. Any other piece leaves its result in that slot of scratch.
const WHOLE_ROW: u32 = 0xffffffffu;

struct Piece {
    row: u32,
    start: u32,
    end: u32,
    slot: u32,
}

// A row in several pieces, which have the slots from `start` to `end`.
struct Split {
    row: u32,
    start: u32,
    end: u32,
    degree: u32,
}

@group(0) @binding(3) var<storage, read> pieces: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read> splits: array<vec4<u32>>;
@group(0) @binding(5) var<storage, read> indices: array<u32>;

fn piece_at(index: u32) -> Piece {
    let words = pieces[index];
    return Piece(words.x, words.y, words.z, words.w);
}

// Threads past the last piece get an empty one, so that they still reach every barrier.
fn piece_or_none(index: u32) -> Piece {
    var piece = piece_at(min(index, params.count - 1u));
    piece.end = select(piece.start, piece.end, index < params.count);
    return piece;
}

fn split_at(index: u32) -> Split {
    let words = splits[index];
    return Split(words.x, words.y, words.z, words.w);
}
