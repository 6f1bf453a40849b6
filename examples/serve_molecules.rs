//! Serves a stream of molecules. Clients on several threads send one at a time, and the server runs all that are
//! waiting as one batch.
//!
//!     cargo run --release --example serve_molecules [DEVICE]

use std::sync::mpsc::{Receiver, Sender, channel};

use wgnn::ndarray::{Array2, array};
use wgnn::{Device, Graph, Layer, Model, Options, Result, Session, Weights};

const ELEMENTS: [char; 3] = ['C', 'N', 'O'];
const LARGEST_BATCH: usize = 32;
const MOST_ATOMS: usize = 50;

type Request = (Graph, Sender<Result<f32>>);

/// A chain of single bonds, as in `CCO`, with each atom's element as its features.
fn molecule(atoms: &str) -> Result<Graph> {
    let atoms: Vec<_> = atoms.chars().collect();
    let bonds = (1..atoms.len() as u32).flat_map(|atom| [(atom - 1, atom), (atom, atom - 1)]);
    let x = Array2::from_shape_fn((atoms.len(), 3), |(atom, element)| f32::from(atoms[atom] == ELEMENTS[element]));
    Graph::from_edges(atoms.len(), bonds)?.with_features(&x)
}

/// Molar mass: each atom with all its hydrogens, less one for each bond. A trained model comes from `Model::load`.
fn model() -> Result<Model> {
    let weights = Weights::new()
        .with("mass.lin_root.weight", &array![[16.043, 17.031, 18.015]])
        .with("mass.lin_rel.weight", &array![[-1.008, -1.008, -1.008]]);
    let conv = Layer::new("GraphConv").named("mass").option("in_channels", 3).option("out_channels", 1);
    Model::new([conv.option("bias", false), Layer::new("global_add_pool")], weights)
}

fn serve(device: &Device, requests: Receiver<Request>) -> Result<()> {
    let mut session = Session::with_options(device, &model()?, Options::new().fall_back_to_cpu(true))?;
    // With room for the largest batch, no call compiles or allocates on the device.
    session.specialize(&Graph::batch_of([&molecule(&"C".repeat(MOST_ATOMS))?; LARGEST_BATCH])?)?;
    let (mut molecules, mut calls) = (0, 0);
    while let Ok(first) = requests.recv() {
        let waiting: Vec<_> = [first].into_iter().chain(requests.try_iter()).take(LARGEST_BATCH).collect();
        let masses = Graph::batch_of(waiting.iter().map(|(graph, _)| graph)).and_then(|batch| session.run(&batch));
        for (row, (_, client)) in waiting.iter().enumerate() {
            // A client that has left needs no answer.
            let _ = client.send(masses.as_ref().map(|masses| masses[[row, 0]]).map_err(Clone::clone));
        }
        (molecules, calls) = (molecules + waiting.len(), calls + 1);
    }
    println!("{molecules} molecules in {calls} calls, on {}", session.device().name());
    session.fallback().inspect(|cause| println!("which took over because {cause}"));
    Ok(())
}

/// Asks for every chain of carbons that ends in this group, and prints one.
fn client(server: Sender<Request>, group: &str) -> Result<()> {
    for carbons in 1..MOST_ATOMS - group.len() {
        let (atoms, (sender, answer)) = ("C".repeat(carbons) + group, channel());
        let _ = server.send((molecule(&atoms)?, sender));
        if let (Ok(mass), 2) = (answer.recv(), carbons) {
            println!("{atoms} weighs {:.2} g/mol", mass?);
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::named(&std::env::args().nth(1).unwrap_or("auto".into()))?;
    let (server, requests) = channel();
    let clients = ["O", "N", "OC", "NC", "C"].map(|group| {
        let server = server.clone();
        std::thread::spawn(move || client(server, group))
    });
    drop(server);
    serve(&device, requests)?;
    clients.into_iter().try_for_each(|client| client.join().expect("a client does not panic"))
}
