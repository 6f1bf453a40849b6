//! A folder of the TU collection, as the one batch that PyG's `TUDataset` would make of it.

use std::path::{Path, PathBuf};

use ndarray::{Array2, Axis};

use super::text::{Gaps, matrix};
use super::{ReadOptions, read};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, MAX_COLUMNS, check_size};

const EDGES: &str = "_A.txt";

/// The path of its files, up to the part in which they differ.
fn stem(folder: &Path) -> Result<String> {
    let files =
        [folder.to_owned(), folder.join("raw")].into_iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let stems = files.filter_map(|file| Some(file.path().to_str()?.strip_suffix(EDGES)?.to_owned()));
    // macOS leaves a twin of each file beside it.
    let is_hidden =
        |stem: &String| Path::new(stem).file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    match &stems.filter(|stem| !is_hidden(stem)).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        found => Err(error!(
            Input,
            "expected an OGB dataset with `edge.csv.gz`, or a TU dataset with one file NAME{EDGES}, found {} of those",
            found.len()
        ))
        .in_file(folder),
    }
}

/// Each of them counts from 1 up to `count`, and comes back counting from 0.
fn positions(values: &Array2<f64>, width: usize, count: usize) -> Result<Vec<u32>> {
    ensure!(values.ncols() == width || values.is_empty(), "expected {width} on each line, found {}", values.ncols());
    let position = |((row, _), &value): ((usize, usize), &f64)| {
        let is_sound = value.fract() == 0.0 && (1.0..=count as f64).contains(&value);
        ensure!(is_sound, "row {}: expected a whole number from 1 to {count}, found {value}", row + 1);
        Ok(value as u32 - 1)
    };
    values.indexed_iter().map(position).collect()
}

/// Values, and a name for each of their columns.
struct Named {
    values: Array2<f64>,
    names: Vec<String>,
}

/// Each column's labels count from its least. The new columns are named like `node_labels=3`, after the file `part`.
fn one_hot(labels: Array2<f64>, part: &str) -> Result<Named> {
    ensure!(labels.iter().all(|label| label.fract() == 0.0), "expected whole numbers");
    let mut meanings = Vec::new();
    for (column, own) in labels.columns().into_iter().enumerate().filter(|_| !labels.is_empty()) {
        let (least, largest) = (own.fold(f64::MAX, |a, &b| a.min(b)), own.fold(f64::MIN, |a, &b| a.max(b)));
        ensure!(
            largest - least + (meanings.len() as f64) < MAX_COLUMNS as f64,
            "its labels would take over 2^24 columns"
        );
        meanings.extend((0..=(largest - least) as usize).map(|step| (column, least + step as f64)));
    }
    let mut values = crate::allocation::zeroed(labels.nrows().saturating_mul(meanings.len()))?;
    for (value, (row, &(column, label))) in
        values.iter_mut().zip((0..labels.nrows()).flat_map(|row| meanings.iter().map(move |meaning| (row, meaning))))
    {
        *value = f64::from(labels[[row, column]] == label);
    }
    let values = Array2::from_shape_vec((labels.nrows(), meanings.len()), values);
    let name = |&(column, label): &(usize, f64)| match column {
        0 => format!("{part}={label}"),
        _ => format!("{part}_{}={label}", column + 1),
    };
    Ok(Named {
        values: values.map_err(|cause| error!(Internal, "{cause}"))?,
        names: meanings.iter().map(name).collect(),
    })
}

struct Folder(String);

impl Folder {
    fn path(&self, part: &str) -> PathBuf {
        format!("{}_{part}.txt", self.0).into()
    }

    fn required<T>(&self, part: &str, convert: impl FnOnce(Array2<f64>) -> Result<T>) -> Result<T> {
        matrix(&read(&self.path(part))?, Gaps::Refused).and_then(convert).in_file(&self.path(part))
    }

    fn optional<T>(
        &self,
        part: &str,
        rows: usize,
        convert: impl FnOnce(Array2<f64>) -> Result<T>,
    ) -> Result<Option<T>> {
        let checked = |values: Array2<f64>| {
            ensure!(values.nrows() == rows, "expected {rows} lines, found {}", values.nrows());
            convert(values)
        };
        self.path(part).exists().then(|| self.required(part, checked)).transpose()
    }

    /// The field that models read, under `name`, and the attributes on their own unless they are in it.
    fn fields(&self, owner: &str, name: &str, rows: usize, joins: bool) -> Result<Vec<(String, Named)>> {
        let (labels_part, attributes_part) = (format!("{owner}_labels"), format!("{owner}_attributes"));
        let labels = self.optional(&labels_part, rows, |labels| one_hot(labels, &labels_part))?;
        let attributes = self.optional(&attributes_part, rows, |values| {
            Ok(Named {
                names: (1..=values.ncols()).map(|column| format!("{attributes_part}_{column}")).collect(),
                values,
            })
        })?;
        Ok(match (labels, attributes) {
            (Some(labels), Some(attributes)) if joins => {
                let values = ndarray::concatenate![Axis(1), attributes.values, labels.values];
                vec![(name.to_owned(), Named { values, names: [attributes.names, labels.names].concat() })]
            }
            (Some(labels), Some(attributes)) => vec![(name.to_owned(), labels), (attributes_part, attributes)],
            (labels, attributes) => Vec::from_iter(labels.or(attributes).map(|field| (name.to_owned(), field))),
        })
    }
}

pub fn load(path: &Path, options: &ReadOptions) -> Result<Graph> {
    let folder = Folder(stem(path)?);
    let batch = folder.required("graph_indicator", |values| {
        check_size(values.nrows(), 0).and_then(|()| positions(&values, 1, values.nrows()))
    })?;
    let ends = folder.required("A", |values| positions(&values, 2, batch.len()))?;
    let listed: Vec<_> = ends.as_chunks().0.iter().map(|&[source, target]| (source, target)).collect();

    // PyG removes self loops, sorts the edges, and sums the values of those that are repeated.
    let mut kept: Vec<_> = (0..listed.len()).filter(|&edge| listed[edge].0 != listed[edge].1).collect();
    kept.sort_by_key(|&edge| listed[edge]);
    let repeats: Vec<_> = kept.chunk_by(|&a, &b| listed[a] == listed[b]).collect();
    if repeats.len() < listed.len() {
        log::warn!(
            "{}: {} self loops and repeats are removed, as PyG does",
            path.display(),
            listed.len() - repeats.len()
        );
    }
    let mut graph = Graph::from_edges(batch.len(), repeats.iter().map(|same| listed[same[0]]))
        .and_then(|graph| graph.with_batch(&batch))
        .in_file(path)?;
    let mut fields = folder.fields("node", "x", batch.len(), options.attributes)?;
    for (name, Named { values, names }) in folder.fields("edge", "edge_attr", listed.len(), options.attributes)? {
        let sum = |(edge, column): (usize, usize)| repeats[edge].iter().map(|&own| values[[own, column]]).sum();
        fields.push((name, Named { values: Array2::from_shape_fn((repeats.len(), values.ncols()), sum), names }));
    }
    for (name, Named { values, names }) in fields.into_iter().filter(|(_, field)| !field.names.is_empty()) {
        graph = graph.with_field(&name, &values.mapv(|value| value as f32)).in_file(path)?;
        graph.vocabulary.columns.insert(name, names.into());
    }
    if let Some(values) = folder.optional("graph_attributes", graph.num_graphs(), Ok)? {
        graph = graph.with_field("graph_attributes", &values.mapv(|value| value as f32)).in_file(path)?;
    }
    if let Some(labels) = folder.optional("graph_labels", graph.num_graphs(), Ok)?.filter(|labels| labels.ncols() == 1)
    {
        let mut classes = Vec::from_iter(labels.iter().copied());
        classes.sort_by(f64::total_cmp);
        classes.dedup();
        graph.set_labels(labels.iter().map(|label| classes.partition_point(|class| class < label) as i64).collect());
        graph.vocabulary.classes.insert("y".to_owned(), classes.iter().map(f64::to_string).collect());
    }
    Ok(graph)
}
