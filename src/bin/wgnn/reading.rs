//! Flags that say how a graph's files are read.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use wgnn::unstable::{Found, keeping_shape, load_or_generate};
use wgnn::{Column, Graph, Ids, Model, ReadOptions, Result};

const HEADING: &str = "Reading graphs";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum IdsFlag {
    /// Positions that count from 0
    #[value(name = "from-0")]
    FromZero,
    /// Positions that count from 1
    #[value(name = "from-1")]
    FromOne,
    /// Names, even if they are numbers
    Names,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ColumnFlag {
    Source,
    Target,
    Weight,
    Relation,
    Feature,
    Skip,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Reading {
    /// Node features, in place of the graph's own: .npy, CSV, Parquet, Matrix Market or SciPy's .npz
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    features: Option<PathBuf>,
    /// Each node's class or target, in the same formats
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The columns that are features, in this order: names, numbers from 1, or ranges
    #[arg(help_heading = HEADING, long, value_name = "A,B,5-9", value_delimiter = ',')]
    feature_columns: Vec<String>,
    /// The column that holds the labels: a name, or a number from 1
    #[arg(help_heading = HEADING, long, value_name = "COLUMN")]
    label_column: Option<String>,
    /// An edge list's sources and targets are these two types of node, each with its own ids
    #[arg(help_heading = HEADING, long, value_name = "SOURCES,TARGETS", value_parser = two_names)]
    node_types: Option<(String, String)>,
    /// Each line is a node followed by its neighbours
    #[arg(help_heading = HEADING, long)]
    adjacency_list: bool,
    /// Add the reverse of each edge that lacks one
    #[arg(help_heading = HEADING, long)]
    undirected: bool,
    /// Reverse every edge
    #[arg(help_heading = HEADING, long)]
    transpose: bool,
    /// What an edge list's ids are
    #[arg(help_heading = HEADING, long)]
    ids: Option<IdsFlag>,
    /// What each column of an edge list holds, with commas
    #[arg(help_heading = HEADING, long, value_delimiter = ',')]
    columns: Vec<ColumnFlag>,
    /// The relations' names in the order that the model numbers them, with commas
    #[arg(help_heading = HEADING, long, value_name = "NAMES", value_delimiter = ',')]
    relations: Vec<String>,
    /// Whether an edge list's first row is a header
    #[arg(help_heading = HEADING, long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
    /// Whether the first row of the features, and of the labels, is a header
    #[arg(help_heading = HEADING, long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    features_header: Option<bool>,
    /// Whether the first column of the features holds ids
    #[arg(help_heading = HEADING, long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    id_column: Option<bool>,
    /// What an empty cell of weights or features, or a node's missing row, stands for
    #[arg(help_heading = HEADING, long, value_name = "NUMBER", allow_negative_numbers = true)]
    empty: Option<f32>,
    /// Read 1,234 as a little over 1
    #[arg(help_heading = HEADING, long)]
    decimal_comma: bool,
    /// Put a TU dataset's attributes before its one-hot labels
    #[arg(help_heading = HEADING, long)]
    attributes: bool,
}

fn two_names(text: &str) -> Result<(String, String), &'static str> {
    match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [sources, targets] => Ok((sources.to_owned(), targets.to_owned())),
        _ => Err("expected two names with a comma between them, such as user,item"),
    }
}

fn set<T>(options: ReadOptions, value: Option<T>, with: fn(ReadOptions, T) -> ReadOptions) -> ReadOptions {
    value.into_iter().fold(options, with)
}

impl Reading {
    pub fn load(&self, source: &Path) -> Result<(Graph, Found)> {
        self.load_for(None, source, false)
    }

    /// The graph's arrays may have the names of the inputs of `model`.
    pub fn load_for(&self, model: Option<&Model>, source: &Path, maps_features: bool) -> Result<(Graph, Found)> {
        let options = set(self.options(), model, ReadOptions::for_model);
        // SAFETY: the manual says that the file must not change while the command runs.
        load_or_generate(source, &unsafe { options.map_features(maps_features) })
    }

    /// A matrix that is not square keeps its shape.
    pub fn load_matrix(&self, source: &Path) -> Result<Graph> {
        load_or_generate(source, &keeping_shape(self.options())).map(|(graph, _)| graph)
    }

    fn options(&self) -> ReadOptions {
        let ids = self.ids.map(|ids| [Ids::FromZero, Ids::FromOne, Ids::Names][ids as usize]);
        let columns = [Column::Source, Column::Target, Column::Weight, Column::Relation, Column::Feature, Column::Skip];
        let mut options = ReadOptions::new()
            .feature_columns(&self.feature_columns)
            .adjacency_list(self.adjacency_list)
            .undirected(self.undirected)
            .transpose(self.transpose)
            .columns(self.columns.iter().map(|&column| columns[column as usize]))
            .relations(&self.relations)
            .decimal_comma(self.decimal_comma)
            .attributes(self.attributes);
        options = set(options, self.features.clone(), ReadOptions::features);
        options = set(options, self.labels.clone(), ReadOptions::labels);
        options = set(options, self.label_column.as_ref(), ReadOptions::label_column);
        options = set(options, self.node_types.as_ref(), |own, (sources, targets)| own.node_types(sources, targets));
        options = set(options, ids, ReadOptions::ids);
        options = set(options, self.header, ReadOptions::header);
        options = set(options, self.features_header, ReadOptions::features_header);
        options = set(options, self.id_column, ReadOptions::id_column);
        set(options, self.empty, ReadOptions::empty)
    }
}
