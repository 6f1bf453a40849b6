//! Writes that leave either the old file or the new one, and nothing else, however the process ends.
//!
//! On Linux a file is written without a name, and gets one only when it is whole. Elsewhere, and on file systems that
//! lack such files, it has a temporary name meanwhile. Temporary names are listed for [`remove_temporaries_and`], and
//! those that a kill leaves behind are removed by a later write to the same folder.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::overwrite::resolved;
use crate::error::{Place, Result, error};

const PREFIX: &str = ".wgnn-";
const SUFFIX: &str = ".tmp";
/// A temporary that has no lock and has not changed for this long belongs to no running process.
const ABANDONED_SECONDS: u64 = 60;
/// Each file without a name is an open descriptor, of which a process may have as few as 256.
const MOST_OPEN_FILES: usize = 128;

pub type Output<'a> = BufWriter<&'a File>;

fn temporaries() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    // It is gone already if it was renamed.
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// Removes this process's temporary files and folders, and calls `end_process` before another can be made.
pub fn remove_temporaries_and(end_process: impl FnOnce()) {
    let paths = temporaries();
    paths.iter().for_each(|path| remove(path));
    end_process();
}

fn remove_abandoned(folder: &Path) {
    let is_temporary = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    let is_old = |metadata: fs::Metadata| {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        (metadata.is_file() || metadata.is_dir()) && age.is_some_and(|age| age.as_secs() >= ABANDONED_SECONDS)
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_temporary)
            && entry.metadata().is_ok_and(is_old)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            remove(&entry.path());
        }
    }
}

/// A file or folder with a temporary name, which is removed when this is dropped.
struct Temporary {
    path: PathBuf,
    /// Tells other processes that it is in use.
    _lock: Option<File>,
}

impl Temporary {
    /// `create` makes the file or folder, and fails if the path is taken.
    fn new<T>(folder: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let mut paths = temporaries();
        let made =
            tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).disable_cleanup(true).make_in(folder, create)?;
        let path = made.path().to_owned();
        paths.push(path.clone());
        // On Windows a lock would keep this process's other handle from writing.
        let lock = cfg!(unix).then(|| File::open(&path).ok()).flatten().filter(|file| file.try_lock_shared().is_ok());
        Ok((Self { path, _lock: lock }, made.into_file()))
    }

    fn rename(self, to: &Path) -> io::Result<()> {
        // The lock keeps a folder from being renamed while it is being emptied.
        let _paths = temporaries();
        fs::rename(&self.path, to)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove(&self.path);
        temporaries().retain(|path| *path != self.path);
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    fn in_proc(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub fn create(folder: &Path) -> Option<File> {
        let file = File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        Path::new(&in_proc(&file)).exists().then_some(file)
    }

    /// Gives the file a name that is not taken.
    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(in_proc(file))?, CString::new(path.as_os_str().as_bytes())?);
        let here = libc::AT_FDCWD;
        // SAFETY: both are C strings that outlive the call.
        match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::*;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A file that is not yet under its final name.
struct Pending {
    file: File,
    temporary: Option<Temporary>,
}

impl Pending {
    fn create(folder: &Path) -> io::Result<Self> {
        unnamed::create(folder).map_or_else(|| Self::named(folder), |file| Ok(Self { file, temporary: None }))
    }

    fn named(folder: &Path) -> io::Result<Self> {
        remove_abandoned(folder);
        let (temporary, file) = Temporary::new(folder, |path| File::create_new(path))?;
        Ok(Self { file, temporary: Some(temporary) })
    }

    fn fill(&self, fill: impl FnOnce(&mut Output) -> io::Result<()>) -> io::Result<()> {
        let mut writer = BufWriter::new(&self.file);
        fill(&mut writer)?;
        writer.flush()?;
        self.file.sync_all()
    }

    fn publish(self, path: &Path) -> io::Result<()> {
        if let Some(temporary) = self.temporary {
            return temporary.rename(path);
        }
        match unnamed::link(&self.file, path) {
            // Only a rename can replace a file.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                Temporary::new(folder_of(path), |name| unnamed::link(&self.file, name))?.0.rename(path)
            }
            outcome => outcome,
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn unwritten<T>(path: &Path, outcome: io::Result<T>) -> Result<T> {
    outcome.map_err(|cause| error!(Io, "cannot write it: {cause}")).in_file(path)
}

/// Writes a new file beside `path`, and puts it in place only when everything is on the disk.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
    let write = || {
        // Through a link, so that it stays one.
        let target = resolved(path);
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let pending = Pending::create(folder_of(&target))?;
        if let Some(metadata) = existing {
            pending.file.set_permissions(metadata.permissions())?;
        }
        pending.fill(fill)?;
        pending.publish(&target)
    };
    unwritten(path, write())
}

/// Fails if nothing can be written beside `path`, so that the work for it is not done in vain.
pub fn check_writable(path: &Path) -> Result<()> {
    let outcome = Pending::create(folder_of(&resolved(path))).map(drop);
    outcome.map_err(|cause| error!(Io, "cannot write in its folder: {}", cause.kind())).in_file(path)
}

/// A new folder that appears with all of its files, or not at all.
pub struct PendingFolder {
    path: PathBuf,
    files: Vec<(String, Pending)>,
    /// Made as late as it can be, since a kill would leave it behind.
    staging: Option<Temporary>,
}

impl PendingFolder {
    /// Nothing may be at `path`, or only an empty folder.
    pub fn new(path: &Path) -> Self {
        Self { path: resolved(path), files: Vec::new(), staging: None }
    }

    /// Writes one of its files, and returns it for reading.
    pub fn write(&mut self, name: &str, fill: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<&File> {
        let write = || {
            if self.files.len() >= MOST_OPEN_FILES {
                self.staging = Some(self.stage()?);
            }
            let pending = Pending::create(folder_of(&self.path))?;
            pending.fill(fill).map(|()| pending)
        };
        let pending = write();
        self.files.push((name.to_owned(), unwritten(&self.path, pending)?));
        Ok(&self.files[self.files.len() - 1].1.file)
    }

    /// Moves the files that have been written into the temporary folder.
    fn stage(&mut self) -> io::Result<Temporary> {
        let create = || Temporary::new(folder_of(&self.path), |path| fs::create_dir(path)).map(|(folder, ())| folder);
        let staging = self.staging.take().map_or_else(create, Ok)?;
        for (name, pending) in self.files.drain(..) {
            // A file that arrived while the folder was being emptied would keep it from being removed.
            let _paths = pending.temporary.is_none().then(temporaries);
            match pending.temporary {
                Some(temporary) => temporary.rename(&staging.path.join(name)),
                None => unnamed::link(&pending.file, &staging.path.join(name)),
            }?;
        }
        Ok(staging)
    }

    pub fn publish(mut self) -> Result<()> {
        remove_abandoned(folder_of(&self.path));
        let outcome = self.stage().and_then(|staging| {
            // Windows renames over no folder, even an empty one.
            let _ = fs::remove_dir(&self.path);
            staging.rename(&self.path)
        });
        unwritten(&self.path, outcome)
    }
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
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_write_under_a_temporary_name_removes_only_abandoned_temporaries() {
        let folder = tempfile::tempdir().unwrap();
        let long_ago = std::time::SystemTime::UNIX_EPOCH;
        let create = |name: &str| File::create(folder.path().join(name)).unwrap();
        create(".wgnn-abandoned.tmp").set_modified(long_ago).unwrap();
        create("another.tmp").set_modified(long_ago).unwrap();
        create(".wgnn-recent.tmp");
        let in_use = create(".wgnn-in-use.tmp");
        in_use.set_modified(long_ago).and_then(|()| in_use.lock_shared()).unwrap();

        drop(Pending::named(folder.path()).unwrap());
        let pending = Pending::named(folder.path()).unwrap();
        pending.fill(|out| out.write_all(b"new")).unwrap();
        pending.publish(&folder.path().join("out")).unwrap();

        let mut names = Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
        names.sort();
        assert_eq!(names, [".wgnn-in-use.tmp", ".wgnn-recent.tmp", "another.tmp", "out"]);
        assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"new");
    }
}
