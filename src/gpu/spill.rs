//! Where a plan's host values lie: in memory, or in one file that has no name and so cannot be left behind.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use memmap2::{Mmap, MmapOptions};
use web_time::Instant;

use crate::error::{Place, Result, error};
use crate::matrix::Matrix;
use crate::plan::HostValue;
use crate::size::Size;

#[derive(Default)]
enum Entry {
    #[default]
    Empty,
    Received(Matrix),
    Memory(Vec<u32>),
    /// At this offset of the file.
    File(u64),
}

#[derive(Default)]
pub struct SpillStore {
    folder: Option<PathBuf>,
    file: Option<File>,
    /// The length of each part of the file that is in use, by its offset.
    extents: BTreeMap<u64, u64>,
    entries: Vec<Entry>,
    /// The bytes per second that spilling is slowed to, to show what a slower store would do.
    most_rate: Option<u64>,
}

/// A host value's rows.
pub enum HostRows<'a> {
    Matrix(&'a Matrix),
    /// In the value's layout, as are those that are mapped.
    Words(&'a [u32]),
    Mapped(Mmap),
}

impl Deref for HostRows<'_> {
    type Target = [u32];

    /// A matrix has no such words.
    fn deref(&self) -> &[u32] {
        match self {
            Self::Matrix(_) => &[],
            Self::Words(words) => words,
            Self::Mapped(map) => bytemuck::cast_slice(map),
        }
    }
}

impl SpillStore {
    pub fn new(folder: Option<PathBuf>) -> Self {
        let most_rate = std::env::var("WGNN_STORE_RATE").ok().and_then(|text| text.parse().ok());
        Self { folder, most_rate: most_rate.map(|Size(bytes)| bytes.max(1)), ..Self::default() }
    }

    /// Makes it ready for a plan with `count` host values. Memory is kept, since a like plan uses it again.
    pub fn reset(&mut self, count: usize) {
        self.extents.clear();
        self.entries
            .iter_mut()
            .filter(|entry| !matches!(entry, Entry::Memory(_)))
            .for_each(|entry| *entry = Entry::Empty);
        self.entries.resize_with(count, Entry::default);
    }

    pub fn discard(&mut self, index: usize) {
        if let Entry::File(offset) = std::mem::take(&mut self.entries[index]) {
            self.extents.remove(&offset);
        }
    }

    /// Returns the matrix that an exchange is to fill.
    pub fn receiving(&mut self, index: usize, value: &HostValue) -> Result<&mut Matrix> {
        let entry = &mut self.entries[index];
        if !matches!(entry, Entry::Received(_)) {
            *entry = Entry::Received(Matrix::zeros(value.layout.rows, value.layout.width)?);
        }
        if let Entry::Received(matrix) = entry { Ok(matrix) } else { Err(error!(Internal, "h{index} is no matrix")) }
    }

    /// Stores the value's words from the byte `offset` on. It must have all those before.
    pub fn write(&mut self, index: usize, value: &HostValue, offset: u64, words: &[u32]) -> Result<()> {
        let (start, total) = (Instant::now(), value.layout.filled_bytes());
        if let (Some(folder), true) = (self.folder.clone(), value.is_spilled) {
            let written = self.write_to_file(index, total, offset, words);
            // What it has written would keep the disk full.
            written.inspect_err(|_| self.file = None).map_err(cannot_spill).in_file(&folder)?;
        } else {
            let mut held =
                if let Entry::Memory(held) = std::mem::take(&mut self.entries[index]) { held } else { Vec::new() };
            held.truncate(offset as usize / 4);
            held.try_reserve_exact(usize::try_from(total / 4).unwrap_or(usize::MAX) - held.len())
                .map_err(|_| error!(OutOfMemory, "the host has no memory for a value of {}", Size(total)))?;
            held.extend_from_slice(words);
            self.entries[index] = Entry::Memory(held);
        }
        self.slow_down(value, 4 * words.len() as u64, start);
        Ok(())
    }

    /// The file is written and not mapped, so that a full disk is an error and not a signal.
    fn write_to_file(&mut self, index: usize, total: u64, offset: u64, words: &[u32]) -> io::Result<()> {
        let first = if let Entry::File(first) = self.entries[index] { first } else { self.first_gap(total) };
        self.extents.insert(first, total);
        self.entries[index] = Entry::File(first);
        let file =
            self.file.take().map_or_else(|| tempfile::tempfile_in(self.folder.clone().unwrap_or_default()), Ok)?;
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(first + offset))?;
        file.write_all(bytemuck::cast_slice(words))
    }

    fn first_gap(&self, bytes: u64) -> u64 {
        let mut end = 0;
        for (&offset, &length) in &self.extents {
            if offset - end >= bytes {
                break;
            }
            end = offset + length;
        }
        end
    }

    pub fn read<'a>(&'a self, index: usize, value: &'a HostValue) -> Result<HostRows<'a>> {
        let bytes = value.layout.filled_bytes() as usize;
        match (&value.leaf, &self.entries[index], &self.file) {
            (Some(matrix), ..) => Ok(HostRows::Matrix(matrix)),
            (_, Entry::Received(matrix), _) => Ok(HostRows::Matrix(matrix)),
            _ if bytes == 0 => Ok(HostRows::Words(&[])),
            (_, Entry::Memory(words), _) if 4 * words.len() == bytes => Ok(HostRows::Words(words)),
            (_, Entry::File(offset), Some(file)) => {
                // SAFETY: the file has no name, and the mapping borrows the only handle that could change it.
                let mapped = unsafe { MmapOptions::new().offset(*offset).len(bytes).map(file) };
                mapped.map(HostRows::Mapped).map_err(cannot_spill).in_file(&self.folder.clone().unwrap_or_default())
            }
            _ => Err(error!(Internal, "h{index} has not been computed")),
        }
    }

    /// Lends the value as a matrix.
    pub fn with_matrix<T>(
        &self,
        index: usize,
        value: &HostValue,
        take: impl FnOnce(&Matrix) -> Result<T>,
    ) -> Result<T> {
        match self.read(index, value)? {
            HostRows::Matrix(matrix) => take(matrix),
            words => take(&value.layout.decode(&words)?),
        }
    }

    /// Waits until moving `bytes` of the value, which began at `start`, has taken as long as a slow store would.
    pub fn slow_down(&self, value: &HostValue, bytes: u64, start: Instant) {
        if let Some(rate) = self.most_rate.filter(|_| value.is_spilled && value.leaf.is_none()) {
            std::thread::sleep(Duration::from_secs_f64(bytes as f64 / rate as f64).saturating_sub(start.elapsed()));
        }
    }
}

fn cannot_spill(cause: io::Error) -> crate::Error {
    error!(Io, "cannot keep values there: {cause}")
}
