#!/usr/bin/env bash
# Builds one app in release, in debug, and in debug with the manual's profile lines, and times each on the CPU.
# usage: benches/debug_builds.sh DATA [FOLDER]
set -euo pipefail
data=$(cd "${1:?usage: benches/debug_builds.sh DATA [FOLDER]}" && pwd)
checkout=$(cd "$(dirname "$0")/.." && pwd)
app=${2:-$(mktemp -d)}
mkdir -p "$app/src"
cd "$app"

cp "$checkout/Cargo.lock" .
cat >Cargo.toml <<END
[package]
name = "app"
edition = "2024"

[dependencies]
wgnn = { path = "$checkout", default-features = false }

[workspace]
END
cat >src/main.rs <<'END'
use std::time::Instant;
use wgnn::{Device, Graph, Model, Session};

/// Prints the median time of a warm run, in milliseconds.
fn main() -> wgnn::Result<()> {
    let arguments = Vec::from_iter(std::env::args());
    let [description, weights] = ["model.json", "weights.safetensors"].map(|name| format!("{}/{name}", arguments[1]));
    let mut session = Session::new(&Device::cpu(), &Model::load_with_weights(description, weights)?)?;
    let graph = Graph::load(&arguments[2])?;
    session.run_all(&graph)?;
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.len() < 3 || began.elapsed().as_secs_f64() < 0.5 {
        let start = Instant::now();
        session.run_all(&graph)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{:.3}", times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}
END

export CARGO_TARGET_DIR=target
cargo build --quiet --release
cp target/release/app release
cargo build --quiet
cp target/debug/app debug
cargo build --quiet --config profile.dev.package.wgnn.opt-level=3
cp target/debug/app with-lines

echo "model: milliseconds in release, in debug, and in debug with the lines"
for model in cora-gcn cora-gat mutag-gin aifb-rgcn; do
    for _ in 1 2 3; do
        echo "$model:" $(for build in release debug with-lines; do
            "./$build" "$data/cases/trained/$model" "$data/graphs/${model%%-*}.npz"
        done)
    done
done
