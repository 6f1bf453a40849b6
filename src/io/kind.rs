//! Tells a file's format from its first bytes, whatever its name.

use std::borrow::Cow;
use std::io::Read;

use super::{foreign, npy, npz};
use crate::error::{Result, ensure, error};

/// What a gzip file or an archive's entry may unpack to.
pub const MAX_UNPACKED_BYTES: u64 = if cfg!(fuzzing) { 1 << 24 } else { 256 << 30 };

pub enum Kind {
    Npy,
    Npz,
    Safetensors,
    Parquet,
    Text,
}

impl Kind {
    pub fn of(bytes: &[u8]) -> Result<Self> {
        foreign::refuse_binary(bytes)?;
        match bytes {
            [b'P', b'A', b'R', b'1', ..] if bytes.ends_with(b"PAR1") || bytes.get(4) == Some(&0x15) => {
                Ok(Self::Parquet)
            }
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(Self::Safetensors),
            _ if bytes.starts_with(npy::MAGIC) => Ok(Self::Npy),
            _ if npz::is_one(bytes) => Ok(Self::Npz),
            _ => Ok(Self::Text),
        }
    }
}

/// Without its gzip, if it has any.
pub fn unpacked(bytes: Cow<[u8]>) -> Result<Cow<[u8]>> {
    if !bytes.starts_with(b"\x1F\x8B\x08") {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut unpacked);
    read.map_err(|cause| match cause.kind() {
        std::io::ErrorKind::OutOfMemory => error!(OutOfMemory, "it unpacks to more than fits in memory"),
        _ => error!(Input, "the gzip data is truncated or damaged: {cause}"),
    })?;
    ensure!(unpacked.len() as u64 <= MAX_UNPACKED_BYTES, "it unpacks to more than the limit of 256 GiB");
    Ok(unpacked.into())
}
