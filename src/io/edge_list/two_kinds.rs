//! Edge lists between two kinds of node, such as users and items, whose ids must not be merged.

use std::collections::HashSet;

use super::Listed;
use super::columns::Role;
use crate::error::{Result, error, setting};
use crate::io::text::{Header, Table, lines};

/// Each entry holds the words for one kind of thing.
const KINDS: [&str; 21] = [
    "user u uid customer client member visitor reviewer person people player student author actor employee patient reader buyer account",
    "item i iid product asin sku movie film book isbn song track album artist game app recipe video listing",
    "paper article publication document doc post tweet page",
    "business shop store restaurant venue merchant hotel place location poi",
    "tag hashtag genre category topic keyword word term",
    "group community club team subreddit forum channel board",
    "company organisation organization institution affiliation",
    "course class school",
    "question problem exercise",
    "drug compound chemical",
    "gene protein",
    "disease symptom",
    "order basket invoice transaction",
    "session",
    "event",
    "playlist",
    "project repo repository",
    "job skill",
    "ad campaign",
    "plant",
    "pollinator",
];

/// Words for the part that a node has in a relation between nodes of one kind.
const PARTS: &str = "friend follower followee followed following parent child sender receiver recipient citing cited \
    manager boss neighbor neighbour other peer partner contact origin caller callee trustor trustee payer payee \
    source src target dst dest destination from to start end head tail subject object left right node vertex";

fn kind_of(stem: &str) -> Option<usize> {
    let singular = stem.strip_suffix('s').unwrap_or(stem);
    KINDS.iter().position(|words| words.split(' ').any(|word| word == stem || word == singular))
}

/// Whether the names of the two columns are those of different things.
fn name_two_kinds(header: &Header, ends: [usize; 2]) -> bool {
    let stems = ends.map(|column| {
        let word = header.words[column].as_str();
        let plain = ["id", "idx", "index", "name"]
            .iter()
            .find_map(|end| word.strip_suffix(end).filter(|stem| kind_of(stem).is_some()));
        header.before_id(column).or(plain).unwrap_or(word)
    });
    let is_a_part =
        |stem: &str| PARTS.split_whitespace().any(|part| stem.starts_with(part) && part.len() > 3 || stem == part);
    let [first, second] = stems;
    let shared_start = first.bytes().zip(second.bytes()).take_while(|(a, b)| a == b).count();
    let shared_end = first.bytes().rev().zip(second.bytes().rev()).take_while(|(a, b)| a == b).count();
    match stems.map(kind_of) {
        // `u,v` and `i,j` are the two ends of any edge.
        [Some(one), Some(other)] => one != other,
        // As in `user1,user2` and `from_user,to_user`.
        _ if shared_start.max(shared_end) >= 4 || stems.iter().any(|stem| is_a_part(stem) || stem.len() < 2) => false,
        [None, None] => ends.iter().all(|&column| header.before_id(column).is_some()),
        _ => true,
    }
}

/// Refuses a list that says its sources and targets are different things, if some id is both.
pub fn check(table: &Table, roles: &[Role], listed: &Listed) -> Result<()> {
    let ends = [Role::Source, Role::Target].map(|end| roles.iter().position(|&role| role == end).unwrap_or(0));
    let header = table.header.as_ref().or(table.comment.as_ref()).filter(|header| name_two_kinds(header, ends));
    // KONECT's first line.
    let is_bipartite = lines(table.preamble()).any(|(_, line)| line.split_whitespace().take(2).eq(["%", "bip"]));
    let what = match header {
        Some(header) => format!("`{}` and `{}` seem to be", header.names[ends[0]], header.names[ends[1]]),
        None if is_bipartite => "its first comment says that sources and targets are".to_owned(),
        None => return Ok(()),
    };
    let sources: HashSet<_> = listed.edges.iter().map(|edge| edge.0).collect();
    let Some(shared) = listed.edges.iter().find(|edge| sources.contains(&edge.1)) else { return Ok(()) };
    Err(error!(
        Input,
        "{what} two kinds of node, and both have the id `{}`; name the kinds, as in {}, or give \
         one name twice if they are the same nodes",
        listed.id(shared.1),
        setting("node_types").set_to(["user", "item"])
    ))
}
