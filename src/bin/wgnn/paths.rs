//! Checks the paths of any command before its work begins: no output may overwrite an input or another output, and
//! each must be writable.

use std::path::PathBuf;

use clap::ArgMatches;
use wgnn::unstable::{AdapterFile, Companions, Database, NamedPath, check_overwrites, check_writable, error};
use wgnn::{ErrorKind, Result};

/// The arguments that name what a command writes. Any other path is an input, so a new flag is protected unlisted.
const OUTPUTS: [&str; 6] = ["output", "edge_output", "save", "trace", "freeze", "checkpoint"];
/// Folders that may hold outputs too. The database's own files are added by name.
const WORKING_FOLDERS: [&str; 2] = ["db", "offload_dir"];

pub fn check(cli: &clap::Command, matches: &ArgMatches, database: &Database) -> Result<()> {
    let Some((name, matches)) = matches.subcommand() else { return Ok(()) };
    let Some(command) = cli.find_subcommand(name) else { return Ok(()) };
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for argument in command.get_arguments() {
        let id = argument.get_id().as_str();
        let role = argument.get_long().map_or_else(|| format!("`{}`", id.to_uppercase()), |flag| format!("`--{flag}`"));
        // An argument of another type is an error here, and has no paths.
        for path in matches.try_get_many::<PathBuf>(id).ok().flatten().into_iter().flatten() {
            match id {
                "output" if name == "train" => {
                    let Companions { card, plot } = Companions::of(path);
                    outputs.push(NamedPath::new(&role, path));
                    outputs.push(NamedPath::new("the card of `--output`", card));
                    outputs.push(NamedPath::new("the curves of `--output`", plot));
                }
                _ if OUTPUTS.contains(&id) => outputs.push(NamedPath::new(&role, path)),
                _ if WORKING_FOLDERS.contains(&id) => {}
                _ => inputs.push(NamedPath::new(&role, path)),
            }
        }
    }
    if outputs.iter().any(|output| output.path.exists()) {
        let files = database.0.iter().flat_map(|folder| Database::files_in(folder));
        let tuning_files = files.filter(|path| AdapterFile::load(path).is_ok());
        inputs.extend(tuning_files.map(|path| NamedPath::new("`--db`", path)));
    }
    check_overwrites(&inputs, &outputs)?;
    // An output may lie in a folder that the command is yet to make.
    let is_in_new_folder = |path: &PathBuf| outputs.iter().any(|folder| path.parent() == Some(&folder.path));
    for NamedPath { role, path } in outputs.iter().filter(|output| !is_in_new_folder(&output.path)) {
        if path.is_dir() && !(name == "partition" && role == "`--save`") {
            return Err(error(ErrorKind::Io, format!("{}: cannot write it: it is a folder", path.display())));
        }
        check_writable(path)?;
    }
    Ok(())
}
