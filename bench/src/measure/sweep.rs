//! Times many commands, each beside its twin on a peer, on data that stays loaded.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::dataset::Dataset;
use crate::node::Node;
use crate::report::{Goal, Metric, Report, Unit};
use crate::rig::Rig;

pub const HSETEX: &str = "EBB.HSETEX hash:# PX <ttl> FIELDS 1 <member> <value>";
pub const SADDEX: &str = "EBB.SADDEX set:# PX <ttl> MEMBERS 1 <member>";
pub const ZADDEX: &str = "EBB.ZADDEX zset:# PX <ttl> MEMBERS 1 <score> <member>";

/// `template`, for a member that is not there yet.
pub fn on_new(template: &str) -> String {
    template.replace("<member>", "<new>")
}

/// The nearest that a server without the module has to one of Ebbtide's commands.
pub fn native(template: &str) -> String {
    let untimed = |template: &str| {
        let template = template.replace("PX <ttl> MEMBERS 1 ", "");
        template.replace("PX <ttl> MEMBERS <n> ", "").replacen("ADDEX", "ADD", 1)
    };
    match template.strip_prefix("EBB.") {
        Some(add) if add.starts_with("SADDEX") || add.starts_with("ZADDEX") => untimed(add),
        Some(same) => same.into(),
        None => template.into(),
    }
}

/// Loads `dataset` with `template`, whose last words are about one member. In a large collection
/// a few members share each command, and so each deadline, which saves most of the loading time.
pub fn load(node: &Node, dataset: &Dataset, template: &str) -> Result<()> {
    let template = template.replace(" 1 ", " <n> [ ") + " ]";
    let template = if node.contender.is_ebbtide() { template } else { native(&template) };
    let group = dataset.members.div_ceil(50_000);
    node.send(&dataset.fill_in_groups(&template, group, 0..dataset.members))?;
    Ok(())
}

/// A template to time, and untimed ones that prepare for it and undo it.
#[derive(Clone, Default)]
struct Script {
    before: Option<String>,
    timed: String,
    /// A second command that each step needs. Its time is added.
    and: Option<String>,
    after: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// A few members, whatever the size.
    Few,
    /// As many members as the server likes, so it is timed per name or value returned.
    Page,
    /// The whole collection, so it is sent less often.
    Whole,
}

#[derive(Clone)]
pub struct Case {
    label: String,
    ours: Script,
    theirs: Script,
    pub reach: Reach,
    goal: Option<Goal>,
}

impl Case {
    /// Times `template`, and its [`native`] twin on peers. It is labelled with the command's name.
    pub fn new(template: &str) -> Self {
        let is_name = |word: &&str| word.starts_with(char::is_uppercase);
        let name: Vec<_> = template.split(' ').take_while(is_name).collect();
        let script = |timed| Script { timed, ..Script::default() };
        Self {
            label: format!("`{}`", name.join(" ")),
            ours: script(template.into()),
            theirs: script(native(template)),
            reach: Reach::Few,
            goal: None,
        }
    }

    pub fn noted(mut self, note: &str) -> Self {
        self.label = format!("{} {note}", self.label);
        self
    }

    pub fn before(mut self, template: &str) -> Self {
        (self.ours.before, self.theirs.before) = (Some(template.into()), Some(native(template)));
        self
    }

    pub fn after(mut self, template: &str) -> Self {
        (self.ours.after, self.theirs.after) = (Some(template.into()), Some(native(template)));
        self
    }

    /// Gives peers the commands of `twin` instead.
    pub fn beside(mut self, twin: Case) -> Self {
        self.theirs = twin.theirs;
        self
    }

    /// Gives peers a second command, for what they cannot do in one.
    pub fn peers_also(mut self, template: &str) -> Self {
        self.theirs.and = Some(template.into());
        self
    }

    pub fn reaching(mut self, reach: Reach) -> Self {
        self.reach = reach;
        self
    }

    pub fn goal(mut self, goal: Goal) -> Self {
        self.goal = Some(goal);
        self
    }

    /// Whether it changes data: then something has to be undone, or it names a new deadline or score.
    pub fn writes(&self) -> bool {
        let Script { timed, after, .. } = &self.ours;
        after.is_some() || ["<ttl", "<at", "ZINCRBY"].iter().any(|sign| timed.contains(sign))
    }

    fn cost(&self, node: &Node, dataset: &Dataset, steps: Range<u64>) -> Result<f64> {
        let script = if node.contender.is_ebbtide() { &self.ours } else { &self.theirs };
        let batch = |template: &String| dataset.each(template, steps.clone());
        if let Some(template) = &script.before {
            node.send(&batch(template))?;
        }
        let timed = batch(&script.timed);
        let (mut cpu, tally) = node.time(&timed)?;
        if let Some(template) = &script.and {
            cpu += node.time(&batch(template))?.0;
        }
        if let Some(template) = &script.after {
            node.send(&batch(template))?;
        }
        let per = if self.reach == Reach::Page { tally.strings } else { timed.commands() };
        Ok(cpu / per as f64)
    }
}

/// One dataset, loaded on every contender.
pub struct Sweep<'a> {
    pub rig: &'a Rig,
    pub nodes: &'a [Node],
    pub dataset: Dataset,
    /// Commands per timing. At most as many as the dataset has entries.
    pub commands: u64,
    /// Ends each label.
    pub shape: String,
}

impl Sweep<'_> {
    /// Whole-collection commands are timed over about this many members.
    const MEMBERS_READ: u64 = 50_000;

    pub fn run(&self, cases: &[Case], report: &mut Report) -> Result<()> {
        for (number, case) in (0..).zip(cases) {
            let mut metric = Metric::new(format!("{}, {}", case.label, self.shape), Unit::Seconds);
            metric.goals.extend(case.goal.clone());
            if !self.rig.wants(&metric.label) {
                continue;
            }
            let members = self.dataset.members;
            let commands = match case.reach {
                Reach::Few => self.commands,
                Reach::Page => self.commands.div_ceil(members.min(100) / 2),
                Reach::Whole => (Self::MEMBERS_READ / members).clamp(1, self.commands),
            };
            let runs = match case.reach {
                Reach::Whole if members > Self::MEMBERS_READ => self.rig.long_runs(),
                _ => self.rig.runs(),
            };
            for (run, node) in self.rig.rounds(self.nodes).filter(|(run, _)| *run < runs) {
                // Each timing meets other members than the last, as in a server with many users.
                let first = (number * self.rig.runs() + run) * self.commands;
                let cost = case.cost(node, &self.dataset, first..first + commands);
                let context = || format!("{} on {}", metric.label, node.contender);
                report.record(&metric, node.contender, cost.with_context(context)?);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn native_sets_have_no_deadlines_but_hashes_do() {
        assert_eq!(native(SADDEX), "SADD set:# <member>");
        assert_eq!(native(ZADDEX), "ZADD zset:# <score> <member>");
        assert_eq!(native(HSETEX), "HSETEX hash:# PX <ttl> FIELDS 1 <member> <value>");
    }
}
