//! A memory-mapped input file that another process may shorten or rewrite while it is in use.
//!
//! Reading a page beyond a file's new end raises SIGBUS. A handler, installed with the first mapping, replaces the
//! mapping by zeros so that the read goes on, and passes any other SIGBUS to the handler before it. Whoever has read
//! from a [`MappedFile`] calls [`MappedFile::check_unchanged`] before using the result.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::error::{Place, Result, error};

pub struct MappedFile {
    /// Before the map, so that it is dropped while the addresses are still the map's.
    watch: bus_errors::Watch,
    map: Mmap,
    file: File,
    path: PathBuf,
    /// From before the file was mapped.
    original: Metadata,
}

impl MappedFile {
    /// Returns `None` if the file cannot be mapped, in which case it should be read.
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a pipe would take its writer from the reader that follows.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        let original = file.metadata().ok()?;
        // SAFETY: the caller of `ReadOptions::map_features` promises that the file does not change. If it does all the
        // same, its rows are only ever read as floats, and `check_unchanged` discards what was made of them.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        Some(Self { watch: bus_errors::Watch::over(&map)?, map, file, path: path.to_owned(), original })
    }

    /// Fails if the bytes may not have been those that the file had when it was mapped.
    pub fn check_unchanged(&self) -> Result<()> {
        let is_unchanged = self.file.metadata().is_ok_and(|now| {
            (now.len(), now.modified().ok()) == (self.original.len(), self.original.modified().ok())
                && !self.hides_a_write(&now)
        });
        match is_unchanged && !self.watch.has_faulted() {
            true => Ok(()),
            false => {
                Err(error!(Input, "the file was shortened or rewritten while its rows were in use; load it again"))
                    .in_file(&self.path)
            }
        }
    }

    /// A writer can put the modification time back, as `cp -p` and `rsync` may, but not the time of the last change of
    /// status. Renaming, linking and changing the owner or mode also set that one, and leave the bytes alone.
    #[cfg(unix)]
    fn hides_a_write(&self, now: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;

        let changed_at = |metadata: &Metadata| [metadata.ctime(), metadata.ctime_nsec()];
        let status = |own: &Metadata| [own.ino(), own.nlink(), own.mode().into(), own.uid().into(), own.gid().into()];
        changed_at(now) != changed_at(&self.original)
            && self.path.metadata().is_ok_and(|named| status(&named) == status(&self.original))
    }

    #[cfg(not(unix))]
    fn hides_a_write(&self, _: &Metadata) -> bool {
        false
    }
}

impl std::ops::Deref for MappedFile {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.map
    }
}

#[cfg(unix)]
mod bus_errors {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicUsize};

    /// A signal handler can take no lock, so the mappings are listed in a fixed table.
    static REGIONS: [Region; 256] = [const { Region::free() }; 256];
    static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

    struct Region {
        /// Zero if the entry is free.
        start: AtomicUsize,
        length: AtomicUsize,
        has_faulted: AtomicBool,
    }

    impl Region {
        const fn free() -> Self {
            Self { start: AtomicUsize::new(0), length: AtomicUsize::new(0), has_faulted: AtomicBool::new(false) }
        }

        /// Returns whether the address is in the region, and can now be read.
        fn replace_by_zeros(&self, address: usize) -> bool {
            let (start, length) = (self.start.load(SeqCst), self.length.load(SeqCst));
            if start == 0 || address.wrapping_sub(start) >= length {
                return false;
            }
            self.has_faulted.store(true, SeqCst);
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the range is a whole mapping of ours, which the faulting thread keeps alive.
            unsafe { libc::mmap(start as *mut c_void, length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
        }
    }

    pub struct Watch(&'static Region);

    impl Watch {
        /// Returns `None` if the table is full.
        pub fn over(map: &[u8]) -> Option<Self> {
            EARLIER_ACTION.get_or_init(install);
            let claim =
                |region: &&Region| region.start.compare_exchange(0, map.as_ptr().addr(), SeqCst, SeqCst).is_ok();
            let region = REGIONS.iter().find(claim)?;
            region.has_faulted.store(false, SeqCst);
            region.length.store(map.len(), SeqCst);
            Some(Self(region))
        }

        pub fn has_faulted(&self) -> bool {
            self.0.has_faulted.load(SeqCst)
        }
    }

    impl Drop for Watch {
        fn drop(&mut self) {
            self.0.length.store(0, SeqCst);
            self.0.start.store(0, SeqCst);
        }
    }

    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    /// Returns the action that it replaces.
    fn install() -> libc::sigaction {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
        unsafe {
            let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            action.sa_sigaction = handle as Handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut earlier);
            earlier
        }
    }

    extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`, and an earlier handler has the signature that its flags say.
        unsafe {
            if REGIONS.iter().any(|region| region.replace_by_zeros((*info).si_addr().addr())) {
                return;
            }
            match EARLIER_ACTION.get().filter(|earlier| ![libc::SIG_DFL, libc::SIG_IGN].contains(&earlier.sa_sigaction))
            {
                Some(earlier) if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                    std::mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context)
                }
                Some(earlier) => std::mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal),
                None => {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
            }
        }
    }
}

/// Windows refuses to shorten a file that is mapped.
#[cfg(not(unix))]
mod bus_errors {
    pub struct Watch;

    impl Watch {
        pub fn over(_: &[u8]) -> Option<Self> {
            Some(Self)
        }

        pub fn has_faulted(&self) -> bool {
            false
        }
    }
}
