//! A warm run on the CPU allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use wgnn::{Device, Graph, Session};

use crate::support::model;

thread_local!(static IS_COUNTED: Cell<bool> = const { Cell::new(false) });
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(IS_COUNTED.get()), Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_outside_a_pool(name: &str, graph: &Graph) -> usize {
    let mut session = Session::new(&Device::cpu(), &model(name)).unwrap();
    let (mut output, before) = (session.run(graph).unwrap(), ALLOCATIONS.load(Ordering::Relaxed));
    IS_COUNTED.set(true);
    session.run_into(graph, output.view_mut()).unwrap();
    IS_COUNTED.set(false);
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

#[test]
fn a_warm_cpu_run_allocates_nothing() {
    // Only this pool's threads count, since other tests run meanwhile.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    pool.broadcast(|_| IS_COUNTED.set(true));
    let graph = Graph::generate("rmat:nodes=4096,edges=150000,features=6").unwrap();
    for name in ["gcn", "sage", "gat", "gat-options", "gin", "smooth-activations"] {
        let counts = pool.install(|| {
            let mut session = Session::new(&Device::cpu(), &model(name)).unwrap();
            let mut output = session.run(&graph).unwrap();
            [(); 5].map(|()| {
                let before = ALLOCATIONS.load(Ordering::Relaxed);
                session.run_into(&graph, output.view_mut()).unwrap();
                ALLOCATIONS.load(Ordering::Relaxed) - before
            })
        });
        assert_eq!(allocations_outside_a_pool(name, &graph), 0, "{name}");
        // A thread's first steal registers it with rayon's queues, once.
        assert!(counts.iter().filter(|&&count| count == 0).count() >= 4, "{name}: {counts:?}");
    }
    assert!(ALLOCATIONS.load(Ordering::Relaxed) > 0, "planning does allocate, and must have been counted");
}
