//! The `wgnn` command.

mod adapters;
mod args;
mod bench;
mod check;
mod compare;
mod convert;
mod db;
mod demo;
mod explain;
mod flags;
mod help;
mod infer;
mod inspect;
mod inspect_model;
mod nodes;
mod output;
mod partition;
mod paths;
mod ranks;
mod reading;
mod recipe;
mod report;
mod sharing;
mod signals;
mod strategies;
mod trace;
mod train;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use wgnn::ErrorKind;
use wgnn::unstable::error;

/// Graph neural networks on any GPU.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: args::Shared,
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
enum Command {
    /// Run a small built-in model, and verify it
    Demo,
    /// List each adapter with its driver, limits, features and tuning state
    Adapters,
    /// Run a model on a graph
    Infer(infer::Args),
    /// Train a model on a graph's labels or links
    Train(train::Args),
    /// Show a model's dispatches, why each is configured as it is, and where its time goes
    Explain(explain::Args),
    /// Find and store the fastest configurations for an adapter
    Tune(tune::Args),
    /// Score a device on the suite, or time your own kernels or model
    Bench(bench::Args),
    /// Compare two `bench --json` runs, and fail on a slowdown
    Compare(compare::Args),
    /// Compare every kernel with the reference, or an exported model with PyTorch's answer
    Check(check::Args),
    /// Inspect, combine and verify tuning databases
    #[command(subcommand)]
    Db(db::Command),
    /// Put `bench --json` runs side by side on one page
    Report(report::Args),
    /// Write a graph file or a generated graph as .npz
    Convert(convert::Args),
    /// Show what was understood of a graph, or a model's inputs and outputs
    Inspect(inspect::Args),
    /// Share a graph out among parts, and report what that cuts
    Partition(partition::Args),
}

fn main() -> ExitCode {
    let mut cli = help::without_unused_flags(Cli::command());
    let matches = cli.get_matches_mut();
    let Cli { command, mut shared } = Cli::from_arg_matches(&matches).unwrap_or_else(|cause| cause.exit());
    wgnn::Error::spell_settings_with(flags::spell);
    output::show_warnings();
    quieten_wayland();
    signals::clean_up_on_termination();
    let outcome = ranks::Rank::join(command.shared_name()).and_then(|rank| {
        shared.rank = rank;
        shared.rank.iter().try_for_each(ranks::Rank::agree)?;
        if shared.is_lead() {
            paths::check(&cli, &matches, &shared.database())?;
        }
        run(command, &shared)
    });
    // Before leaving, since a launcher ends every rank once one has failed.
    if let (Err(error), true) = (&outcome, shared.rank.as_ref().is_none_or(ranks::Rank::tells_errors)) {
        output::tell("error", error);
    }
    shared.rank.inspect(|rank| rank.world.leave(outcome.as_ref().err()));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    ExitCode::from(if error.kind() == ErrorKind::Input { 2 } else { 1 })
}

impl Command {
    /// If the ranks of a job can share its work.
    fn shared_name(&self) -> Option<&'static str> {
        match self {
            Self::Infer(_) => Some("infer"),
            Self::Train(_) => Some("train"),
            Self::Explain(_) => Some("explain"),
            _ => None,
        }
    }
}

fn run(command: Command, shared: &args::Shared) -> wgnn::Result<()> {
    match command {
        Command::Tune(_) | Command::Bench(_) | Command::Check(_) if shared.memory_limit.is_some() => {
            Err(error(ErrorKind::Input, "`--memory-limit` is for running a model, and this command would not keep it"))
        }
        Command::Demo => demo::run(shared),
        Command::Adapters => adapters::run(shared),
        Command::Infer(args) => infer::run(shared, &args),
        Command::Train(args) => train::run(shared, &args),
        Command::Explain(args) => explain::run(shared, &args),
        Command::Tune(args) => tune::run(shared, &args),
        Command::Bench(args) => bench::run(shared, &args),
        Command::Compare(args) => compare::run(shared, &args),
        Command::Check(args) => check::run(shared, &args),
        Command::Db(command) => db::run(shared, &command),
        Command::Report(args) => report::run(shared, &args),
        Command::Convert(args) => convert::run(shared, &args),
        Command::Partition(args) => partition::run(shared, &args),
        Command::Inspect(args) => inspect::run(shared, &args),
    }
}

/// Mesa looks for a Wayland display as it lists adapters, and prints an error if this is unset, as on servers.
fn quieten_wayland() {
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var("XDG_RUNTIME_DIR", "/nonexistent") };
    }
}
