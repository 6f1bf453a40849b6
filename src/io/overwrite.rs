//! Refuses outputs that would overwrite an input or each other, under whatever path or link they are named.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::error::{Place, Result, error};

/// As many symbolic links as Linux follows.
const MOST_LINKS: usize = 40;
/// OGB's files lie deepest, as in `split/time/paper/train.csv.gz`.
const DATASET_DEPTH: usize = 4;

/// A file or folder that a call reads or writes.
pub struct NamedPath {
    /// What the caller calls it, such as a flag or an argument.
    pub role: String,
    pub path: PathBuf,
}

impl NamedPath {
    pub fn new(role: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self { role: role.into(), path: path.into() }
    }
}

/// The absolute path that a write to `path` reaches. Unlike `canonicalize` it follows links to what does not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    fn resolve(path: &Path, links_left: &mut usize) -> PathBuf {
        let (Err(_), Some(parent), Some(last)) = (path.canonicalize(), path.parent(), path.components().next_back())
        else {
            return path.canonicalize().unwrap_or_else(|_| path.to_owned());
        };
        let parent = resolve(parent, links_left);
        match fs::read_link(parent.join(last)) {
            _ if last == Component::ParentDir => parent.parent().unwrap_or(&parent).to_owned(),
            Ok(target) if *links_left > 0 => {
                *links_left -= 1;
                resolve(&parent.join(target), links_left)
            }
            _ => parent.join(last),
        }
    }
    resolve(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), &mut { MOST_LINKS })
}

/// Equal for all the names of one file.
#[derive(PartialEq)]
enum FileId {
    #[cfg(unix)]
    Inode {
        device: u64,
        number: u64,
    },
    Path(PathBuf),
}

impl FileId {
    fn of(path: &Path) -> Self {
        let path = resolved(path);
        #[cfg(unix)]
        if let Ok(metadata) = path.metadata() {
            use std::os::unix::fs::MetadataExt;
            return Self::Inode { device: metadata.dev(), number: metadata.ino() };
        }
        Self::Path(path)
    }
}

fn files_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let expand = |path: PathBuf| match path.is_dir() {
        true if depth > 1 => files_below(&path, depth - 1),
        true => Vec::new(),
        false => vec![path],
    };
    paths.flat_map(expand).collect()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_of_saved_parts(name: &str) -> bool {
    ["partition.json", "nodes.npz"].contains(&name) || name.starts_with("part-") && name.ends_with(".npz")
}

/// The files of a folder that belong to its dataset, read or not. Earlier results may lie beside them, and be replaced.
fn dataset_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = files_below(folder, DATASET_DEPTH);
    let has = |wanted: fn(&str) -> bool| files.iter().any(|path| wanted(&name_of(path)));
    let belongs: fn(&str) -> bool = if super::has_saved_parts(folder) {
        is_of_saved_parts
    } else if has(|name| name.trim_end_matches(".gz").ends_with("_a.txt")) {
        |name| name.trim_end_matches(".gz").ends_with(".txt")
    } else {
        |name| [".txt", ".csv", ".tsv", ".gz", ".npz", ".parquet", ".pt"].iter().any(|end| name.ends_with(end))
    };
    files.retain(|path| belongs(&name_of(path)));
    files
}

/// Fails if an output is one of the inputs, a file of an input's dataset folder, or another of the outputs.
///
/// Inputs that do not exist, such as generators, are passed over.
pub fn check_overwrites(inputs: &[NamedPath], outputs: &[NamedPath]) -> Result<()> {
    for (position, output) in outputs.iter().enumerate() {
        let (id, target) = (FileId::of(&output.path), resolved(&output.path));
        let refuse = |kind: &str, role: &str, path: &Path| {
            let (own, path) = (&output.role, path.display());
            Err(error!(
                Input,
                "it is named twice: {own} would overwrite {path}, the {kind} {role}; choose another name"
            ))
            .in_file(&output.path)
        };
        for input in inputs.iter().filter(|input| target.exists() && input.path.exists()) {
            let inside = if input.path.is_dir() { dataset_files(&input.path) } else { Vec::new() };
            if let Some(path) = inside.iter().chain([&input.path]).find(|path| FileId::of(path) == id) {
                return refuse("input of", &input.role, path);
            }
        }
        for (other_position, other) in outputs.iter().enumerate() {
            // The only output that is a folder is that of saved parts.
            let is_among_parts =
                is_of_saved_parts(&name_of(&target)) && target.parent() == Some(&resolved(&other.path));
            if is_among_parts || other_position < position && FileId::of(&other.path) == id {
                return refuse("output of", &other.role, &other.path);
            }
        }
    }
    Ok(())
}
