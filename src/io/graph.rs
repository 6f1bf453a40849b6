//! Picks a graph's reader from the file's first bytes.

use std::io::Read;
use std::path::Path;

use super::{edge_list, npy, npz, read};
use crate::error::{Place, Result, ensure, error};
use crate::graph::Graph;

const GZIP_MAGIC: &[u8] = b"\x1F\x8B";

impl Graph {
    /// Reads a `.npz` with PyG's field names, or a text edge list, which may be gzipped.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        parse(&read(path)?).in_file(path)
    }

    /// As [`Self::load`], from the file's bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes)
    }
}

fn parse(packed: &[u8]) -> Result<Graph> {
    let (mut bytes, mut unpacked) = (packed, Vec::new());
    if packed.starts_with(GZIP_MAGIC) {
        let read = flate2::read::MultiGzDecoder::new(packed).read_to_end(&mut unpacked);
        read.map_err(|cause| error!(Input, "the gzip data is truncated or damaged: {cause}"))?;
        bytes = &unpacked;
    }
    ensure!(!bytes.starts_with(npy::MAGIC), "expected a .npz with `edge_index`, found a single .npy array");
    if bytes.starts_with(npz::MAGIC) { npz::parse(bytes) } else { edge_list::parse(bytes) }
}
