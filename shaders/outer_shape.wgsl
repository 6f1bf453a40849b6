// The gradient of a product's weights has a matrix for each row of a graph, padded to whole vectors of depth.

override DEPTH: u32;
override BLOCKS: u32;
override BLOCK_DEPTH: u32 = (DEPTH / BLOCKS + 3u) / 4u;
override HEIGHT: u32 = 4u * BLOCK_DEPTH;

struct Params {
    groups: u32,
    count: u32,
    joiners: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
