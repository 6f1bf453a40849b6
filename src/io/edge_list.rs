//! Text with an edge on each line, `SOURCE TARGET [WEIGHT]`, as SNAP publishes it.

use super::file::text_from;
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Graph, MAX_NODES};

pub fn parse(bytes: &[u8]) -> Result<Graph> {
    let text = text_from(bytes)?;
    // Its line of sizes would pass for an edge, and its ids start at 1.
    ensure!(
        !text.trim_start().starts_with('%'),
        "line 1: files with % headers, such as Matrix Market, are not supported"
    );
    let mut list = EdgeList::default();
    for (index, line) in text.lines().enumerate() {
        for line in line.split('\r').map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            list.push(line).at(format_args!("line {}", index + 1))?;
        }
    }
    let last = list.edges.iter().map(|&(source, target)| source.max(target)).max();
    let last = last.ok_or_else(|| error!(Input, "expected a .npz or a list of edges, found no edges"))?;
    let graph = Graph::from_edges(last as usize + 1, list.edges)?;
    if list.weights.is_empty() { Ok(graph) } else { graph.with_edge_weights(&list.weights) }
}

#[derive(Default)]
struct EdgeList {
    edges: Vec<(u32, u32)>,
    weights: Vec<f32>,
}

impl EdgeList {
    fn push<'a>(&mut self, line: &'a str) -> Result<()> {
        let mut cells = [""; 4];
        let mut count = 0;
        let mut keep = |cell: &'a str| {
            cells[count.min(3)] = cell.strip_prefix('"').and_then(|open| open.strip_suffix('"')).unwrap_or(cell);
            count += 1;
        };
        if let Some(separator) = [';', ','].into_iter().find(|&separator| line.contains(separator)) {
            // Spreadsheets pad rows with separators, and may quote every cell.
            let filled = line.trim_end_matches([separator, ' ']);
            if filled.is_empty() {
                return Ok(());
            }
            filled.split(separator).map(str::trim).for_each(&mut keep);
        } else {
            line.split_ascii_whitespace().for_each(&mut keep);
        }
        ensure!((2..=3).contains(&count), "expected SOURCE TARGET [WEIGHT], found {}", quoted(line));
        let edge = (node(cells[0])?, node(cells[1])?);
        let columns = if self.weights.is_empty() { 2 } else { 3 };
        ensure!(self.edges.is_empty() || count == columns, "expected {columns} columns as above, found {count}");
        self.edges.push(edge);
        if count == 3 {
            let weight = cells[2].parse().ok().filter(|weight: &f32| weight.is_finite());
            self.weights
                .push(weight.ok_or_else(|| error!(Input, "expected a finite weight, found {}", quoted(cells[2])))?);
        }
        Ok(())
    }
}

fn node(cell: &str) -> Result<u32> {
    (cell.parse().ok().filter(|&id| (id as usize) < MAX_NODES)).ok_or_else(|| {
        error!(
            Input,
            "expected a node number from 0 to {}, found {}; a header line must begin with #",
            MAX_NODES - 1,
            quoted(cell)
        )
    })
}

/// Short and printable, even if the file is not text.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_give_the_same_graph() {
        let utf16: Vec<u8> = "\u{feff}0 2\r\n1 0\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for text in [
            &b"0 2\n1 0"[..],
            b"\xEF\xBB\xBF# from\tto\r\n0\t2\r\n\r\n 1  0 \r\n",
            b"0, 2\r1,0\r",
            b"\"0\";\"2\";\n;;\n1;0;\n",
            &utf16,
        ] {
            assert_eq!(parse(text).unwrap().edges(), [(0, 2), (1, 0)]);
        }
        assert_eq!(parse(b"1 0 0.5\n0 0 -2").unwrap().field("edge_weight").unwrap(), ndarray::array![[0.5], [-2.0]]);
    }

    #[test]
    fn nothing_is_dropped_or_guessed() {
        for (text, cause) in [
            ("0 1\n2", "line 2: expected SOURCE TARGET"),
            ("0 1\n1 2 3", "line 2: expected 2 columns"),
            ("0 1 0,5", "line 1: expected a node number"),
            ("0,1,0.5\n1,2,", "line 2: expected 3 columns"),
            ("0,,1", "line 1: expected a node number"),
            ("0 1 nan", "finite weight"),
            ("0 -1", "found \"-1\""),
            ("%%MatrixMarket\n3 3 1\n1 2 1", "Matrix Market"),
            ("", "no edges"),
        ] {
            let message = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
