//! Whole-file reads, and writes that leave either the old file or the new one.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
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
    bytes.par_chunks_mut(PIECE).enumerate().try_for_each(fill)?;
    file.seek(SeekFrom::Start(size as u64)).map(|_| bytes)
}

#[cfg(not(unix))]
fn read_in_parallel(_: &mut File) -> io::Result<Vec<u8>> {
    Ok(Vec::new())
}

/// Writes beside `path`, and renames only when everything is on the disk.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let write = || {
        // Through a link, so that it stays one.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create = |name: &Path| File::create_new(name);
        let temporary = tempfile::Builder::new().prefix(".wgnn-").suffix(".tmp").make_in(folder, create)?;
        if let Some(metadata) = existing {
            temporary.as_file().set_permissions(metadata.permissions())?;
        }
        let mut writer = BufWriter::new(temporary.as_file());
        fill(&mut writer)?;
        writer.flush()?;
        drop(writer);
        temporary.as_file().sync_all()?;
        temporary.persist(&path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|cause| error!(Io, "cannot write it: {cause}")).in_file(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kept");
        write_atomically(&path, |out| out.write_all(b"old")).unwrap();
        let full_disk = write_atomically(&path, |out| {
            out.write_all(&[0; 100_000])?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(full_disk.unwrap_err().kind(), crate::ErrorKind::Io);
        assert_eq!(read(&path).unwrap(), b"old");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
