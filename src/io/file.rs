//! Whole-file reads.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::{Place, Result, error};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let mut file = File::open(path)?;
        let mut bytes = read_in_parallel(&mut file)?;
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|cause| error!(Input, "cannot read it: {cause}")).in_file(path)
}

/// As much as a large file holds now. A small one, or a pipe, is left unread.
#[cfg(unix)]
fn read_in_parallel(file: &mut File) -> io::Result<Vec<u8>> {
    use std::io::{Seek, SeekFrom};
    use std::os::unix::fs::FileExt;

    use rayon::prelude::*;

    const PIECE: usize = 4 << 20;
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    if size <= PIECE {
        return Ok(Vec::new());
    }
    let mut bytes = crate::allocation::zeroed(size).map_err(io::Error::other)?;
    let fill = |(number, piece)| file.read_exact_at(piece, (number * PIECE) as u64);
    crate::process::threads::parallel(|| bytes.par_chunks_mut(PIECE).enumerate().try_for_each(fill))?;
    file.seek(SeekFrom::Start(size as u64)).map(|_| bytes)
}

#[cfg(not(unix))]
fn read_in_parallel(_: &mut File) -> io::Result<Vec<u8>> {
    Ok(Vec::new())
}
