//! A file of entries for each adapter: those compiled in, and the user's folder, which overrides them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::json::write_json;
use super::{Calibration, Entry, Objective};
use crate::error::{Place, Result, ensure, error};
use crate::gpu::Identity;
use crate::io;
use crate::json::{format_of, read_versioned};
use crate::timing::rounded;

const FORMAT: u64 = 1;
/// Each file of `tuning-db/`, under its adapter's key.
const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdapterFile {
    format: u64,
    pub adapter: Identity,
    pub calibration: Option<Calibration>,
    /// Whether the calibration came with a merge, and so may be another machine's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_borrowed: bool,
    /// Sorted by bucket, one in each.
    pub entries: Vec<Entry>,
}

impl AdapterFile {
    pub fn new(adapter: Identity) -> Self {
        Self { format: FORMAT, adapter, calibration: None, is_borrowed: false, entries: Vec::new() }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let file: Self = read_versioned(bytes, FORMAT)?;
        ensure!(!file.adapter.key().is_empty(), "the adapter has no name");
        file.calibration.iter().try_for_each(Calibration::check).at("calibration")?;
        for (index, entry) in file.entries.iter().enumerate() {
            entry.check().at(format_args!("entry {index}"))?;
        }
        Ok(file)
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&io::read(path)?).in_file(path)
    }

    /// Replaces the entry of the same bucket.
    pub fn insert(&mut self, mut entry: Entry) {
        self.entries.iter().for_each(|held| entry.inherit_trials(held));
        self.entries.retain(|held| held.bucket() != entry.bucket());
        self.entries.push(entry);
        self.entries.sort_by_key(Entry::bucket);
    }

    /// Replaces the calibration, and rescales the trials' paces, which are relative to it.
    pub fn recalibrate(&mut self, calibration: Calibration) {
        let ratio = self.calibration.as_ref().map_or(1.0, |old| old.tick_ms / calibration.tick_ms);
        let timed = self.entries.iter_mut().filter(|entry| entry.objective == Objective::Time);
        let paces = timed.flat_map(|entry| &mut entry.trials).flat_map(|trial| &mut trial.paces);
        paces.for_each(|pace| *pace = rounded(*pace * ratio));
        (self.calibration, self.is_borrowed) = (Some(calibration), false);
    }

    /// Takes each entry of `other` that is new, replaces a stale one, or is more recent. Returns the number taken.
    pub fn absorb(&mut self, mut other: Self) -> usize {
        let standing = |entry: &Entry| (!entry.is_stale(), entry.conditions.time);
        if self.calibration.is_none() {
            (self.calibration, self.is_borrowed) = (other.calibration.clone(), true);
        }
        self.calibration.clone().into_iter().for_each(|calibration| other.recalibrate(calibration));
        let mut taken = 0;
        for entry in other.entries {
            if !self.entries.iter().any(|held| held.bucket() == entry.bucket() && standing(held) >= standing(&entry)) {
                self.insert(entry);
                taken += 1;
            }
        }
        taken
    }
}

/// The user's folder. With none, only shipped entries are used and nothing can be stored.
#[derive(Clone, Debug)]
pub struct Database(pub Option<PathBuf>);

impl Database {
    pub fn from_environment() -> Self {
        let named = std::env::var_os("WGNN_DB").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Self(named.or_else(|| Some(dirs::data_local_dir()?.join("wgnn").join("tuning-db"))))
    }

    /// The shipped files whose adapter's key passes `wanted`.
    pub fn shipped(wanted: impl Fn(&str) -> bool) -> Vec<AdapterFile> {
        let files = SHIPPED.iter().filter(|(key, _)| wanted(key));
        files.filter_map(|(key, text)| or_warn(AdapterFile::parse(text.as_bytes()).at(key))).collect()
    }

    /// The user's files whose adapter's key passes `wanted`. One that cannot be read is left out, with a warning.
    pub fn stored(&self, wanted: impl Fn(&str) -> bool) -> Vec<AdapterFile> {
        let paths = self.0.iter().flat_map(|folder| Self::files_in(folder));
        let paths = paths.filter(|path| path.file_stem().is_some_and(|key| wanted(&key.to_string_lossy())));
        paths.filter_map(|path| or_warn(AdapterFile::load(&path))).collect()
    }

    pub fn files_in(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<_> =
            paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect();
        paths.sort();
        paths
    }

    /// Returns the user's folder, creating it if necessary.
    pub fn folder(&self) -> Result<&Path> {
        let folder =
            self.0.as_deref().ok_or_else(|| error!(Input, "there is no folder for tuning data; set WGNN_DB"))?;
        fs::create_dir_all(folder).map_err(|cause| error!(Io, "cannot create it: {cause}")).in_file(folder)?;
        Ok(folder)
    }

    /// Changes an adapter's file under a lock, so that two tuners do not overwrite each other's entries.
    pub fn update<T>(&self, adapter: &Identity, change: impl FnOnce(&mut AdapterFile) -> T) -> Result<T> {
        let folder = self.folder()?;
        let (path, lock_path) = (folder.join(adapter.key() + ".json"), folder.join(".lock"));
        let locked =
            File::options().create(true).append(true).open(&lock_path).and_then(|file| file.lock().map(|()| file));
        let _lock = locked.map_err(|cause| error!(Io, "cannot lock it: {cause}")).in_file(&lock_path)?;
        let mut file = read_for_update(&path)?.unwrap_or_else(|| AdapterFile::new(adapter.clone()));
        let before = file.clone();
        let outcome = change(&mut file);
        if file != before {
            write_json(&path, &file, 4)?;
        }
        Ok(outcome)
    }
}

fn or_warn(file: Result<AdapterFile>) -> Option<AdapterFile> {
    file.inspect_err(|cause| log::warn!("{cause}; going on without this tuning file")).ok()
}

/// A newer release's file is an error and stays as it is. A damaged one is moved aside.
fn read_for_update(path: &Path) -> Result<Option<AdapterFile>> {
    if !path.exists() {
        return Ok(None);
    }
    let bytes = io::read(path)?;
    if let Some(newer) = format_of(&bytes).ok().filter(|&format| format > FORMAT) {
        return Err(error!(
            Input,
            "it has format {newer}, from a newer release, and was left untouched; use another folder"
        ))
        .in_file(path);
    }
    AdapterFile::parse(&bytes).map(Some).or_else(|cause| {
        let names = (1..).map(|number| path.with_extension(format!("damaged-{number}")));
        let aside = names.into_iter().find(|name| !name.exists()).unwrap_or_default();
        fs::rename(path, &aside).map_err(|cause| error!(Io, "cannot move it aside: {cause}")).in_file(path)?;
        log::warn!("{}: {cause}; it was moved to {}", path.display(), aside.display());
        Ok(None)
    })
}
