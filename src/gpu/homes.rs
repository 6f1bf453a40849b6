//! Where a streamed program's values lie between phases: in host memory, or in files that are mapped.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::allocation::zeroed;
use crate::error::{Place, Result, error};
use crate::plan::Home;

enum Contents {
    /// With the number of words that are filled.
    Memory(Vec<u32>, usize),
    /// Written and not mapped, so that a full disk is an error and not a signal.
    Filling(File),
    Mapped(Mmap),
}

pub struct Homes {
    folder: Option<PathBuf>,
    held: BTreeMap<Home, Contents>,
}

fn in_folder<T>(folder: Option<&Path>, outcome: io::Result<T>) -> Result<T> {
    outcome.map_err(|cause| error!(Io, "cannot keep values there: {cause}")).in_file(folder.unwrap_or(Path::new("")))
}

impl Homes {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, held: BTreeMap::new() }
    }

    pub fn clear(&mut self) {
        self.held.clear();
    }

    pub fn open(&mut self, home: Home, bytes: u64) -> Result<()> {
        let contents = match self.folder.as_deref().filter(|_| bytes > 0) {
            // It has no name, so it is gone however the process ends.
            Some(folder) => Contents::Filling(in_folder(Some(folder), tempfile::tempfile_in(folder))?),
            None => Contents::Memory(zeroed(usize::try_from(bytes / 4).unwrap_or(usize::MAX))?, 0),
        };
        self.held.insert(home, contents);
        Ok(())
    }

    pub fn append(&mut self, home: Home, words: &[u32]) -> Result<()> {
        match self.held.get_mut(&home) {
            Some(Contents::Memory(held, filled)) => {
                held[*filled..][..words.len()].copy_from_slice(words);
                *filled += words.len();
                Ok(())
            }
            Some(Contents::Filling(file)) => {
                in_folder(self.folder.as_deref(), file.write_all(bytemuck::cast_slice(words)))
            }
            _ => Err(error!(Internal, "{home:?} is not open")),
        }
    }

    /// Makes what has been appended readable.
    pub fn seal(&mut self) -> Result<()> {
        for contents in self.held.values_mut() {
            if let Contents::Filling(file) = contents {
                // SAFETY: the file has no name, and this closes the only handle that could change it.
                *contents = Contents::Mapped(in_folder(self.folder.as_deref(), unsafe { Mmap::map(&*file) })?);
            }
        }
        Ok(())
    }

    pub fn release(&mut self, home: Home) {
        self.held.remove(&home);
    }

    pub fn words(&self, home: Home) -> Result<&[u32]> {
        match self.held.get(&home) {
            Some(Contents::Memory(held, filled)) => Ok(&held[..*filled]),
            Some(Contents::Mapped(map)) => Ok(bytemuck::cast_slice(map)),
            _ => Err(error!(Internal, "{home:?} has not been computed")),
        }
    }
}
