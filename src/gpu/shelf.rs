//! Where offloaded values wait: host memory, or a file that has no name and so cannot be left behind.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::Duration;

use web_time::Instant;

use crate::allocation::zeroed;
use crate::error::{Place, Result, error};
use crate::size::Size;

/// A file is read through a piece of memory that stays in the processor's cache.
const PIECE_BYTES: usize = 1 << 18;

pub struct Shelf {
    folder: Option<PathBuf>,
    file: Option<File>,
    memory: Vec<u8>,
    /// Bytes per second that it is slowed to, to show what a slower store would do.
    most_rate: Option<u64>,
}

impl Shelf {
    pub fn new(folder: Option<PathBuf>) -> Self {
        let most_rate =
            std::env::var("WGNN_STORE_RATE").ok().and_then(|text| text.parse().ok()).map(|Size(bytes)| bytes.max(1));
        Self { folder, file: None, memory: Vec::new(), most_rate }
    }

    pub fn reserve(&mut self, bytes: u64) -> Result<()> {
        let wanted = if self.folder.is_some() { PIECE_BYTES } else { bytes as usize };
        if self.memory.len() < wanted {
            self.memory = Vec::new();
            self.memory = zeroed(wanted)?;
        }
        Ok(())
    }

    pub fn store(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.access(offset, bytes.len(), |file, memory| match file {
            Some(file) => file.write_all(bytes),
            None => (&mut memory[offset as usize..]).write_all(bytes),
        })
    }

    /// Gives `take` each piece, with its place.
    pub fn fetch(&mut self, offset: u64, length: usize, mut take: impl FnMut(usize, &[u8])) -> Result<()> {
        self.access(offset, length, |file, memory| {
            let Some(file) = file else {
                take(0, &memory[offset as usize..][..length]);
                return Ok(());
            };
            (0..length).step_by(PIECE_BYTES).try_for_each(|at| {
                let piece = &mut memory[..PIECE_BYTES.min(length - at)];
                file.read_exact(piece).map(|()| take(at, piece))
            })
        })
    }

    fn access(
        &mut self,
        offset: u64,
        length: usize,
        work: impl FnOnce(Option<&mut File>, &mut [u8]) -> io::Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let outcome = (|| {
            if let (Some(folder), None) = (&self.folder, &self.file) {
                self.file = Some(tempfile::tempfile_in(folder)?);
            }
            self.file.iter_mut().try_for_each(|file| file.seek(SeekFrom::Start(offset)).map(drop))?;
            work(self.file.as_mut(), &mut self.memory)
        })();
        if let Err(cause) = outcome {
            // What it has written would keep the disk full.
            self.file = None;
            return Err(error!(Io, "cannot keep offloaded values there: {cause}"))
                .in_file(&self.folder.clone().unwrap_or_default());
        }
        if let Some(rate) = self.most_rate {
            std::thread::sleep(Duration::from_secs_f64(length as f64 / rate as f64).saturating_sub(start.elapsed()));
        }
        Ok(())
    }
}
