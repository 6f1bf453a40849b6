//! Keeps out of each command's help the shared flags that it has no use for. It still accepts them.

use clap::Command;

const LABELS: &[&str] = &["labels", "label_column"];

/// The flags that a command does not read.
fn unused(command: &str) -> Vec<&'static str> {
    let (shared, own): (&[&str], &[&str]) = match command {
        "tune" | "bench" => (&["memory_limit"], LABELS),
        "explain" => (&[], LABELS),
        "check" | "verify" => (&["memory_limit"], &[]),
        "adapters" | "db" | "list" | "show" | "merge" | "remove" => (&["memory_limit", "device"], &[]),
        "partition" => (&["memory_limit", "device"], &[]),
        "report" | "compare" | "convert" | "inspect" => (&["memory_limit", "device", "db"], &[]),
        _ => (&[], &[]),
    };
    [shared, own].concat()
}

pub fn without_unused_flags(cli: Command) -> Command {
    let shared = Vec::from_iter(cli.get_arguments().filter(|flag| flag.is_global_set()).cloned());
    hide(cli, &shared)
}

/// A command's own copy of a shared flag takes the place of the one that it would inherit.
fn hide(parent: Command, shared: &[clap::Arg]) -> Command {
    parent.mut_subcommands(|command| {
        let (unused, is_bench) = (unused(command.get_name()), command.get_name() == "bench");
        let command = command.args(shared).mut_args(|flag| match flag.get_id().as_str() {
            "device" if is_bench => flag.help("auto, gpu, cpu, all, or an adapter's number or part of its name"),
            id if unused.contains(&id) => flag.hide(true),
            _ => flag,
        });
        hide(command, shared)
    })
}
