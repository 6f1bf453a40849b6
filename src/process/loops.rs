//! Parallel loops, in which the calling thread takes part. The others are the application's own if it supplies some,
//! those of the rayon pool that the caller is in, or else the process's [`Workers`].

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use super::threads;
use super::workers::{Body, Workers};

/// The most queues that a loop's iterations are dealt to. Further threads share them.
const QUEUES: usize = 16;

type RunOnEach = Rc<dyn Fn(Body)>;

struct AppThreads {
    count: usize,
    /// `None` for this thread alone.
    run_on_each: Option<RunOnEach>,
}

thread_local! {
    static APP_THREADS: RefCell<Option<AppThreads>> = const { RefCell::new(None) };
    /// This number picks a thread's first queue. A thread thus gets the same rows in each loop, and finds them in its
    /// cache.
    static NUMBER: usize = THREADS_SEEN.fetch_add(1, Relaxed);
}

static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, in which the CPU's kernels compute on `count` of the application's threads, and not on wgnn's.
///
/// Two pools whose idle threads spin, such as OpenMP's beside wgnn's, take the cores from each other. `run_on_each` is
/// to call its argument on each thread that can help, and to return when those calls have. The calls share one loop's
/// iterations, so any number of them is right.
///
/// ```
/// # use wgnn::{Device, Graph, Layer, Model, Session, Weights};
/// # let mut session = Session::new(&Device::cpu(), &Model::new([Layer::new("ReLU")], Weights::new())?)?;
/// # let graph = Graph::generate("grid:nodes=40000,features=16")?;
/// let on_two = |body: &(dyn Fn() + Sync)| {
///     std::thread::scope(|scope| {
///         scope.spawn(body);
///         body();
///     })
/// };
/// assert_eq!(wgnn::with_threads(2, on_two, || session.run(&graph))?, session.run(&graph)?);
/// # Ok::<(), wgnn::Error>(())
/// ```
pub fn with_threads<T>(
    count: usize,
    run_on_each: impl Fn(&(dyn Fn() + Sync)) + 'static,
    work: impl FnOnce() -> T,
) -> T {
    with_app_threads(AppThreads { count: count.max(1), run_on_each: Some(Rc::new(run_on_each)) }, work)
}

/// Runs the loops within `work` on this thread alone.
pub fn serially<T>(work: impl FnOnce() -> T) -> T {
    with_app_threads(AppThreads { count: 1, run_on_each: None }, work)
}

fn with_app_threads<T>(app: AppThreads, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<AppThreads>);

    impl Drop for Restore {
        fn drop(&mut self) {
            APP_THREADS.set(self.0.take());
        }
    }

    let _restore = Restore(APP_THREADS.replace(Some(app)));
    work()
}

/// Returns the number of threads that a call from this thread computes with on the CPU.
pub fn thread_count() -> usize {
    APP_THREADS.with_borrow(|app| app.as_ref().map(|own| own.count)).unwrap_or_else(threads::count)
}

/// Two cache lines, since some processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Queue {
    taken: AtomicUsize,
}

/// Calls `work` once with each number below `count`.
fn for_each(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let threads = if count > 1 { thread_count().min(count) } else { 1 };
    if threads == 1 {
        return (0..count).for_each(work);
    }
    let (queues, used) = (<[Queue; QUEUES]>::default(), threads.min(QUEUES));
    let next_of = |at: usize| {
        let (start, end) = (count * at / used, count * (at + 1) / used);
        Some(start + queues[at].taken.fetch_add(1, Relaxed)).filter(|&next| next < end)
    };
    let remaining = |first: usize| (first..used).chain(0..first).flat_map(|at| std::iter::from_fn(move || next_of(at)));
    let (caller, panic) = (NUMBER.with(|own| *own), Mutex::new(None));
    let body = || {
        let first = NUMBER.with(|&own| if own == caller { 0 } else { 1 + own % (used - 1) });
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| remaining(first).for_each(work))) {
            *panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    };
    if let Some(run_on_each) = APP_THREADS.with_borrow(|app| app.as_ref().and_then(|own| own.run_on_each.clone())) {
        run_on_each(&body);
        // The application may have called `body` on no thread.
        body();
    } else if threads::is_in_pool() {
        threads::on_pool(threads, &body);
    } else {
        // While another caller has the workers, every core has work.
        let mut alone = remaining(0);
        loop {
            if let Some(workers) = Workers::take() {
                break workers.run(threads - 1, &body);
            }
            let Some(next) = alone.next() else { break };
            work(next);
        }
    }
    if let Some(payload) = panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

/// Calls `work` with each part's number, and the items from `start_of` that number up to `start_of` the next.
/// `start_of` must be deterministic, since the parts are checked once and then cut again.
pub fn for_parts<T: Send>(
    items: &mut [T],
    count: usize,
    start_of: impl Fn(usize) -> usize + Sync,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    assert!((0..=count).map(&start_of).chain([items.len()]).is_sorted());
    let first = AtomicPtr::new(items.as_mut_ptr());
    for_each(count, &|part| {
        let (start, end) = (start_of(part), start_of(part + 1));
        // SAFETY: the parts lie within `items` and follow each other, and each is taken once.
        work(part, unsafe { std::slice::from_raw_parts_mut(first.load(Relaxed).add(start), end - start) });
    });
}

/// Calls `work` with each run of `length` items and the index of its first, and returns whether all calls returned
/// true. After a false one, others may be skipped.
pub fn all_chunks<T: Send>(items: &mut [T], length: usize, work: impl Fn(usize, &mut [T]) -> bool + Sync) -> bool {
    let (all, total) = (AtomicBool::new(true), items.len());
    let start_of = |run: usize| total.min(run * length);
    for_parts(items, total.div_ceil(length.max(1)).max(1), start_of, |run, items| {
        if all.load(Relaxed) && !work(run * length, items) {
            all.store(false, Relaxed);
        }
    });
    all.into_inner()
}

/// As [`all_chunks`], for runs of the numbers below `count`.
pub fn all_ranges(count: usize, length: usize, work: impl Fn(Range<usize>) -> bool + Sync) -> bool {
    all_chunks(&mut vec![(); count], length, |first, run| work(first..first + run.len()))
}

/// Returns what `work` gives for each run of `length` of the numbers below `count`, in order.
pub fn map_ranges<T: Send>(count: usize, length: usize, work: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let runs = count.div_ceil(length.max(1)).max(1);
    let mut results = Vec::from_iter((0..runs).map(|_| None));
    let compute = |run: usize, slot: &mut [_]| slot[0] = Some(work(run * length..count.min((run + 1) * length)));
    for_parts(&mut results, runs, |run| run, compute);
    results.into_iter().flatten().collect()
}

/// Calls `work` with each run of rows, and its part of `items`. Row `r` has the items from `offsets[r]` up to the next
/// row's. Runs have about `length` items and rows.
pub fn for_row_runs<T: Send>(
    items: &mut [T],
    offsets: &[u32],
    length: usize,
    work: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    let rows = offsets.len() - 1;
    if items.len() + rows <= length {
        return work(0..rows, items);
    }
    let (mut cuts, mut first) = (vec![0], 0);
    while first < rows {
        let ends = &offsets[first + 1..=rows.min(first + length)];
        first += ends.partition_point(|&end| ((end - offsets[first]) as usize) < length).max(1);
        cuts.push(first);
    }
    let start_of = |run: usize| (offsets[cuts[run]] - offsets[0]) as usize;
    for_parts(items, cuts.len() - 1, start_of, |run, items| work(cuts[run]..cuts[run + 1], items));
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::process::threads::Pool;

    fn count_up(items: &mut [usize]) {
        all_chunks(items, 3, |first, run| {
            run.iter_mut().zip(first..).for_each(|(item, at)| *item += at);
            true
        });
    }

    #[test]
    fn each_iteration_runs_once_among_several_callers_and_nested_loops() {
        let caller = |_| {
            let mut items = vec![[0; 40]; 50];
            for _ in 0..100 {
                for_parts(&mut items, 50, |part| part, |_, own| count_up(&mut own[0]));
            }
            items.iter().all(|own| own.iter().zip(0..).all(|(&sum, at)| sum == 100 * at))
        };
        assert!(Pool::new(20).install(|| Ok(all_ranges(4, 1, caller))).unwrap());
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| assert!(caller(0..0)))));
    }

    #[test]
    fn a_worker_takes_part_and_its_panic_reaches_the_caller() {
        let both = Barrier::new(2);
        let fail_on_the_worker = || {
            let caller = std::thread::current().id();
            for_each(2, &|_| {
                both.wait();
                assert_eq!(std::thread::current().id(), caller);
            });
        };
        let on_workers = |body: Body| std::iter::repeat_with(Workers::take).flatten().next().unwrap().run(1, body);
        assert!(with_threads(2, on_workers, || catch_unwind(AssertUnwindSafe(fail_on_the_worker)).is_err()));
    }

    #[test]
    fn an_applications_threads_may_be_more_or_fewer_than_stated() {
        for threads in [0, 1, 5] {
            let calls = Rc::new(AtomicUsize::new(0));
            let (counted, mut items) = (calls.clone(), [0; 100]);
            let run_on_each = move |body: Body| {
                counted.fetch_add(1, Relaxed);
                std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(body)));
            };
            with_threads(3, run_on_each, || count_up(&mut items));
            assert!(items.into_iter().eq(0..100) && calls.load(Relaxed) == 1);
        }
    }
}
