//! The threaded back end. Instructions are chosen at run time, and results do not depend on the thread count.

mod all_pairs;
mod all_pairs_forward;
mod arrange;
mod attention;
mod attention_sums;
mod contract;
mod edges;
mod epilogue;
mod executor;
mod formula;
mod gather;
mod gemm;
mod invariants;
mod knn;
mod math;
mod max_k;
mod nesting;
mod outer;
mod parts;
pub mod probe;
mod row_norm;
mod sparse_rows;
mod spmm;
mod step;
mod term;
mod values;

pub use executor::Executor;
pub use fearless_simd::Level;
pub use sparse_rows::sparse_depth;

/// The instructions and threads that kernels use.
pub fn description() -> String {
    format!("{}, {} threads", instruction_set(), crate::process::loops::thread_count())
}

fn instruction_set() -> &'static str {
    let level = format!("{:?}", Level::new());
    let names = [("Avx512", "AVX-512"), ("Avx2", "AVX2"), ("Sse4", "SSE4.2"), ("Sse2", "SSE2"), ("Neon", "NEON")];
    names.into_iter().find(|(variant, _)| level.starts_with(variant)).map_or("portable", |(_, name)| name)
}

/// Returns every instruction set that this machine can run.
#[cfg(test)]
pub fn levels() -> Vec<Level> {
    #[cfg(target_arch = "x86_64")]
    {
        let best = Level::new();
        [Some(best), best.as_avx2().map(Level::Avx2), Some(Level::baseline())].into_iter().flatten().collect()
    }
    #[cfg(not(target_arch = "x86_64"))]
    vec![Level::new()]
}

/// Says, once in a process, that an unoptimised build is why the CPU is slow.
pub fn warn_if_unoptimised() {
    static SAID: std::sync::Once = std::sync::Once::new();
    if cfg!(unoptimised) {
        SAID.call_once(|| {
            log::warn!(
                "wgnn was compiled without optimisation, so the CPU is over a hundred times slower than it can be; \
                 add `[profile.dev.package.wgnn] opt-level = 3` to your Cargo.toml"
            );
        });
    }
}
