//! Well-known formats that are not read. Each is named in its error, with a way to convert it.

use std::path::Path;

use super::text::{is_comment, lines};
use crate::error::{Result, error};

const SAVE_ARRAYS: &str = "load it in Python, and save its arrays with `numpy.savez`, under PyG's names";
const UNPACK: &str = "unpack it, and give the file or the folder inside";
const THROUGH_GEPHI: &str = "open it in Gephi, and export it as GEXF or GraphML";

fn refuse(format: &str, advice: &str) -> Result<()> {
    Err(error!(Input, "this is {format}, which is not read; {advice}"))
}

fn through_networkx(format: &str, reader: &str) -> Result<()> {
    refuse(format, &format!("convert it with `networkx.write_graphml(networkx.{reader}(path), \"graph.graphml\")`"))
}

pub fn refuse_binary(bytes: &[u8]) -> Result<()> {
    let starts = |magic: &[u8]| bytes.starts_with(magic);
    // A zip file has each entry's name in the clear, and the first are near its start.
    let is_zip_with =
        |name: &[u8]| starts(b"PK\x03\x04") && memchr::memmem::find(&bytes[..bytes.len().min(4096)], name).is_some();
    match bytes {
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(()),
        [0x80, 2..=5, 1..=255, ..] => Err(error!(Input, "this is a pickle, which is never loaded; {SAVE_ARRAYS}")),
        _ if starts(b"\x89HDF") => refuse("HDF5", SAVE_ARRAYS),
        _ if starts(b"MATLAB ") && bytes.get(126..128).is_some_and(|order| order == b"IM" || order == b"MI") => {
            refuse("a MATLAB file", "load it with `scipy.io.loadmat`, and save the matrix with `scipy.io.mmwrite`")
        }
        _ if starts(b"\xD0\xCF\x11\xE0")
            || is_zip_with(b"[Content_Types].xml")
            || is_zip_with(b"xl/work")
            || is_zip_with(b"docProps/") =>
        {
            refuse("an Excel workbook", "save the sheet as CSV")
        }
        _ if is_zip_with(b"opendocument.spreadsheet") => refuse("an OpenDocument spreadsheet", "save the sheet as CSV"),
        _ if starts(b"ARROW1\0") || starts(b"FEA1\0") => refuse("Arrow or Feather", "save the table as Parquet or CSV"),
        _ if starts(b"SQLite format 3\0") => refuse("an SQLite database", "export the table as CSV"),
        _ if starts(b"X\n\0\0\0") || starts(b"RDX2\n") || starts(b"RDX3\n") => {
            refuse("R's data", "save it with `write.csv`")
        }
        _ if bytes.get(257..262) == Some(b"ustar") && bytes[..257].contains(&0) => refuse("a tar archive", UNPACK),
        _ if starts(b"BZh") && bytes.get(4..10) == Some(b"1AY&SY") => refuse("bzip2", UNPACK),
        _ if starts(b"\xFD7zXZ\0") => refuse("xz", UNPACK),
        _ if starts(b"\x28\xB5\x2F\xFD") => refuse("Zstandard", UNPACK),
        _ if starts(b"7z\xBC\xAF") => refuse("a 7-Zip archive", UNPACK),
        _ if starts(b"Rar!\x1A") => refuse("a RAR archive", UNPACK),
        _ => Ok(()),
    }
}

pub fn refuse_text(text: &str) -> Result<()> {
    let mut top = lines(text).map(|(_, line)| line.trim()).filter(|line| !is_comment(line) && !line.starts_with("//"));
    let (first, second) = (top.next().unwrap_or(""), top.next().unwrap_or(""));
    let start: String = first.chars().take(200).flat_map(char::to_lowercase).collect();
    let words: Vec<_> = start.split([' ', '\t']).filter(|word| !word.is_empty()).collect();
    let after = |mark: char| first.strip_prefix(mark).map(|rest| rest.trim_start().chars().next());
    let opens = |bracket: char| first.contains(bracket) || second.starts_with(bracket);
    match words[..] {
        ["version", address] if address.contains("git-lfs") => {
            refuse("a Git LFS pointer", "fetch the file with `git lfs pull`")
        }
        ["graph" | "graph[", ..] if opens('[') && !first.contains('{') => through_networkx("GML", "read_gml"),
        ["creator", ..]
            if first.contains(" \"") && ["graph", "Version"].iter().any(|word| second.starts_with(word)) =>
        {
            through_networkx("GML", "read_gml")
        }
        ["*vertices" | "*network", ..] => through_networkx("Pajek's format", "read_pajek"),
        ["graph" | "digraph" | "strict" | "graph{" | "digraph{", ..] if opens('{') => {
            through_networkx("Graphviz DOT", "nx_pydot.read_dot")
        }
        ["leda.graph"] => through_networkx("LEDA's format", "read_leda"),
        _ if start.starts_with(">>graph6<<") => through_networkx("graph6", "read_graph6"),
        _ if start.starts_with(">>sparse6<<") => through_networkx("sparse6", "read_sparse6"),
        _ if start.starts_with("nodedef>") => refuse("GDF", THROUGH_GEPHI),
        ["(tlp", ..] => refuse("Tulip's format", THROUGH_GEPHI),
        ["dl", ..] if (start.clone() + &second.to_lowercase()).replace(' ', "").contains("n=") => {
            refuse("UCINET DL", THROUGH_GEPHI)
        }
        ["@relation", ..] => refuse("ARFF", "load it with `scipy.io.arff.loadarff`, and save it as CSV"),
        _ if start.starts_with("@prefix ") || first.starts_with('<') && first.ends_with(" .") => refuse(
            "RDF",
            "load it with rdflib, and save the triples as CSV under the header `subject,predicate,object`",
        ),
        _ if matches!(after('{'), Some(None | Some('"' | '}')))
            || matches!(after('['), Some(None | Some('[' | '{' | '"' | ']')))
            || first.starts_with('[')
                && first.contains(',')
                && first.trim_end_matches(',').ends_with(']')
                && first.matches('[').count() == 1 =>
        {
            let advice = "for node-link data use `networkx.write_graphml(networkx.node_link_graph(data), \"graph.graphml\")`, \
                          and for a list `pandas.read_json(path).to_csv(\"table.csv\", index=False)`";
            refuse("JSON", advice)
        }
        _ if first.starts_with('(')
            && first.trim_end_matches(',').ends_with(')')
            && first.matches('(').count() == 1
            && first.contains(',') =>
        {
            refuse("a list of Python tuples", "remove the brackets")
        }
        _ => Ok(()),
    }
}

/// For a format that has no mark of its own, and could be read as an edge list by mistake.
pub fn refuse_by_name(path: &Path, text: &str) -> Result<()> {
    let mut rows = lines(text).filter(|(_, line)| !is_comment(line));
    let sizes: Vec<_> = rows.next().iter().flat_map(|(_, line)| line.split_whitespace()).collect();
    let has_a_line_for_each_node =
        || sizes.first().and_then(|nodes| nodes.parse().ok()).is_some_and(|nodes| rows.clone().count() <= nodes);
    match extension(path).as_str() {
        "metis" | "graph" if (2..=4).contains(&sizes.len()) && has_a_line_for_each_node() => {
            refuse("METIS's format", "convert it with NetworKit's `readGraph` and `writeGraph`, to an edge list")
        }
        "g6" => through_networkx("graph6", "read_graph6"),
        "s6" => through_networkx("sparse6", "read_sparse6"),
        "tgf" => refuse("Trivial Graph Format", THROUGH_GEPHI),
        _ => Ok(()),
    }
}

/// In lower case, before any `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension).to_owned()
}
