//! The names under which datasets store a split, and labelled pairs of nodes.
//!
//! There are too many to list (`val_mask`, `valid_idx`, `idx_val`, `test_pos_edge_index`), so a name is read word by word.

use super::{Split, split_type, with_type};

/// Words that say how rows are selected, and not which part they are in.
const SELECTION_WORDS: [&str; 19] = [
    "mask", "masks", "idx", "idxs", "ind", "index", "indexes", "indices", "id", "ids", "nid", "nids", "node", "nodes",
    "graph", "set", "split", "splits", "is",
];
const LINK_WORDS: [&str; 8] = ["edge", "edges", "label", "index", "mask", "pos", "neg", "idx"];

/// A field's name without its type, as lower-case words, with the word that names a part taken out.
struct Words {
    split: Option<Split>,
    others: Vec<String>,
}

impl Words {
    fn of(name: &str) -> Self {
        let mut others: Vec<_> = split_type(name).0.split(['_', '-']).map(str::to_ascii_lowercase).collect();
        let part = |word: &str| match word {
            "train" | "training" => Some(Split::Train),
            "val" | "valid" | "validation" | "validate" | "dev" => Some(Split::Validation),
            "test" | "testing" => Some(Split::Test),
            _ => None,
        };
        let found = others.iter().enumerate().find_map(|(position, word)| Some((position, part(word)?)));
        if let Some((position, _)) = found {
            others.remove(position);
        }
        Self { split: found.map(|(_, split)| split), others }
    }

    fn has(&self, word: &str) -> bool {
        self.others.iter().any(|own| own == word)
    }

    fn are_among(&self, known: &[&str]) -> bool {
        self.others.iter().all(|word| known.contains(&word.as_str()))
    }
}

/// A field that selects the rows of one part, as a mask or as row numbers.
#[derive(Clone, Copy)]
pub struct SplitName {
    pub split: Split,
    /// Whether the name says "mask".
    pub says_mask: bool,
    /// Whether the name is only the part's word, such as `valid`, which could also name a feature.
    pub is_bare: bool,
}

impl SplitName {
    pub fn parse(name: &str) -> Option<Self> {
        let words = Words::of(name);
        let split = words.split.filter(|_| words.are_among(&SELECTION_WORDS))?;
        Some(Self { split, says_mask: words.has("mask") || words.has("masks"), is_bare: words.others.is_empty() })
    }
}

/// Whether a field such as `split` or `split_idx` holds all the parts at once, in a code that only its author knows.
pub fn is_whole_split(name: &str) -> bool {
    let words = Words::of(name);
    words.split.is_none() && (words.has("split") || words.has("splits")) && words.are_among(&SELECTION_WORDS)
}

/// What a field of link prediction holds.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkContent {
    /// Pairs of nodes to score, such as `edge_label_index`.
    Pairs,
    /// A label for each of the pairs, such as `edge_label`.
    Labels,
    /// A part's edges, such as `val_edge_index`: its positive pairs, unless the part has pairs of its own.
    Edges,
    /// Which pairs or edges are in a part, such as `edge_train_mask`.
    Mask,
}

/// A field of link prediction, as PyG's `RandomLinkSplit` and OGB name them.
#[derive(Clone, Copy)]
pub struct LinkName {
    pub content: LinkContent,
    pub split: Option<Split>,
    /// Whether the name says `pos` or `neg`, if it says either.
    pub is_positive: Option<bool>,
}

impl LinkName {
    pub fn parse(name: &str) -> Option<Self> {
        if let Some(SplitName { split, .. }) = SplitName::parse(name) {
            let is_of_edge_type = split_type(name).1.contains('.');
            return is_of_edge_type.then_some(Self {
                content: LinkContent::Mask,
                split: Some(split),
                is_positive: None,
            });
        }
        let words = Words::of(name);
        let is_of_edges = (words.has("edge") || words.has("edges")) && words.are_among(&LINK_WORDS);
        let is_positive = (words.has("pos") || words.has("neg")).then(|| words.has("pos"));
        let content = match words.split {
            _ if !is_of_edges => return None,
            Some(_) if words.has("mask") || words.has("idx") => LinkContent::Mask,
            _ if words.has("mask") || words.has("idx") => return None,
            _ if words.has("label") && words.has("index") => LinkContent::Pairs,
            _ if words.has("label") => LinkContent::Labels,
            Some(_) if is_positive.is_some() => LinkContent::Pairs,
            Some(_) => LinkContent::Edges,
            None => return None,
        };
        Some(Self { content, split: words.split, is_positive })
    }

    /// The canonical name under which a graph stores this field. It begins with `edge_`, as every list and field of
    /// edges does.
    pub fn stored(self, edge_type: &str) -> String {
        let sign = self.is_positive.map(|is_positive| if is_positive { "pos" } else { "neg" });
        let ending = match self.content {
            LinkContent::Pairs => "label_index",
            LinkContent::Labels => "label",
            LinkContent::Edges => "index",
            LinkContent::Mask => "mask",
        };
        let words = [Some("edge"), self.split.map(Split::name), sign, Some(ending)];
        with_type(&Vec::from_iter(words.into_iter().flatten()).join("_"), edge_type)
    }

    /// The list of pairs that labels or a mask have a row for.
    pub fn pairs(self) -> Self {
        let split = self.split.filter(|_| self.content != LinkContent::Mask);
        Self { content: LinkContent::Pairs, split, ..self }
    }
}

/// Whether a field holds targets, among which NaN means unknown.
pub fn holds_targets(name: &str) -> bool {
    split_type(name).0 == "y" || LinkName::parse(name).is_some_and(|link| link.content == LinkContent::Labels)
}

/// Whether training reads a field of this name, whether or not the model does: labels, a split, or labelled pairs.
pub fn is_read_by_training(name: &str, learns_links: bool) -> bool {
    match LinkName::parse(name) {
        Some(_) => learns_links,
        None => holds_targets(name) || SplitName::parse(name).is_some() || is_whole_split(name),
    }
}
