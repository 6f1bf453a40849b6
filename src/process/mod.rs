//! What concerns the whole process: forks, the thread pool, interrupts, and the signal of a mapped file.

pub mod fork;
pub mod interrupt;
pub mod loops;
pub mod mapping;
pub mod threads;
mod workers;
