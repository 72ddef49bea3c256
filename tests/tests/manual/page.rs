//! The fenced blocks of a Markdown page, by section.

use std::fs;

use ebbtide_tests::repository;

/// The top of a page, or what follows a `##` heading.
pub struct Section {
    pub title: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// What follows the opening fence.
    pub label: String,
    pub text: String,
}

pub fn sections(page: &str) -> Vec<Section> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let section = |heading| Section { title: format!("{page}: {heading}"), blocks: Vec::new() };
    let mut sections = vec![section("top")];
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(heading) = line.strip_prefix("## ") {
            sections.push(section(heading));
        } else if let Some(label) = line.strip_prefix("```") {
            let body = lines.by_ref().take_while(|line| *line != "```");
            sections.last_mut().unwrap().blocks.push(Block {
                label: label.to_owned(),
                text: body.flat_map(|line| [line, "\n"]).collect(),
            });
        }
    }
    sections
}
