//! Commands on ranges and on several keys, each beside its native twin, and what converting costs.

use anyhow::Result;
use ebbtide_tests::cmd;

use crate::contender::UNTUNED;
use crate::dataset::{Dataset, SCORES, key_name};
use crate::measure::sweep::{self, Case, HSETEX, Reach, SADDEX, Sweep, ZADDEX, on_new};
use crate::measure::{grouped, together};
use crate::report::{Goal, Metric, Report, Unit};
use crate::rig::Rig;
use crate::wire::Batch;

/// The most that `EBB.CONVERT` takes without `FORCE`.
const CONVERTED_MEMBERS: u64 = 8_000;
const CONVERTED_BYTES: usize = 4 << 20;

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    for members in [10, 1000, rig.scaled(1_000_000)] {
        let dataset = Dataset::new(rig.scaled(50_000).div_ceil(members), members);
        let nodes = rig.start_all(UNTUNED)?;
        together(&nodes, |node| {
            for add in [HSETEX, SADDEX, ZADDEX] {
                sweep::load(node, &dataset, add)?;
            }
            sweep::load(node, &dataset, &level(ZADDEX))?;
            // Each second source has half of the members of the first.
            let half = Dataset::new(dataset.keys, members / 2);
            sweep::load(node, &half, &SADDEX.replace("set:#", "set2:#"))?;
            sweep::load(node, &half, &ZADDEX.replace("zset:#", "zset2:#"))
        })?;
        let (commands, shape) = (rig.scaled(4000), format!("{} members", grouped(members)));
        Sweep { rig, nodes: &nodes, dataset, commands, shape }.run(&cases(), report)?;
    }
    Ok(())
}

/// `template`, for the sorted sets whose scores are all equal.
fn level(template: &str) -> String {
    template.replace("zset:#", "level:#").replace("<score>", "0")
}

fn cases() -> Vec<Case> {
    let few = [
        "EBB.ZREVRANGE zset:# 0 9".into(),
        "EBB.ZRANGEBYSCORE zset:# <score> +inf WITHSCORES LIMIT 0 10".into(),
        "EBB.ZREVRANGEBYSCORE zset:# <score> -inf WITHSCORES LIMIT 0 10".into(),
        "EBB.ZRANGEBYLEX level:# (m + LIMIT 0 10".into(),
        "EBB.ZREVRANGEBYLEX level:# + (m LIMIT 0 10".into(),
        "EBB.ZLEXCOUNT level:# (m +".into(),
        "EBB.ZRANDMEMBER zset:#".into(),
        format!("EBB.ZRANGESTORE <new> zset:# 0 {SCORES} BYSCORE LIMIT 0 10"),
    ];
    let whole = [
        "EBB.SINTERCARD 2 set:# set2:#",
        "EBB.SINTERSTORE <new> set:# set2:#",
        "EBB.SUNIONSTORE <new> set:# set2:#",
        "EBB.SDIFFSTORE <new> set:# set2:#",
        "EBB.ZINTERCARD 2 zset:# zset2:#",
        "EBB.ZINTER 2 zset:# zset2:#",
        "EBB.ZUNION 2 zset:# zset2:#",
        "EBB.ZDIFF 2 zset:# zset2:#",
        "EBB.ZINTERSTORE <new> 2 zset:# zset2:#",
        "EBB.ZUNIONSTORE <new> 2 zset:# zset2:#",
        "EBB.ZDIFFSTORE <new> 2 zset:# zset2:#",
    ];
    let plain = |template: &str| match template.contains("STORE") {
        true => Case::new(template).after("DEL <new>"),
        false => Case::new(template),
    };
    let mut cases: Vec<_> = few.iter().map(|template: &String| plain(template)).collect();
    cases.extend(whole.map(|template| plain(template).reaching(Reach::Whole)));

    // No one native command does what these two do, so each is also timed against the nearest.
    let best = Case::new(&ZADDEX.replace(" PX", " GT PX"));
    let increment = Case::new("EBB.HINCRBYEX hash:# <new> 1 PX <ttl>")
        .after("EBB.HDEL hash:# <new>")
        .beside(Case::new("HINCRBY hash:# <new> 1").after("HDEL hash:# <new>"));
    let without_twins = [
        best.clone().noted("with `GT`, against `ZADD` alone"),
        increment.clone().noted("against `HINCRBY` alone"),
    ];
    cases.extend([
        Case::new("EBB.HMSET hash:# <member> <value>").after(HSETEX),
        increment
            .noted("against `HINCRBY` and `HPEXPIRE`")
            .peers_also("HPEXPIRE hash:# <ttl> NX FIELDS 1 <new>"),
        best.noted("with `GT`, against `ZADD` of a score and of a deadline")
            .peers_also("ZADD zset2:# <at> <member>"),
        Case::new("EBB.SMOVE set:# set2:# <new>")
            .before(&on_new(SADDEX))
            .after("EBB.SREM set2:# <new>"),
    ]);
    // Each takes one member. Those that are added first have the lowest scores and names, or the
    // highest, so that the set is left as it was.
    let lowest = on_new(ZADDEX).replace("<score>", "-1");
    let highest = on_new(ZADDEX).replace("<score>", "inf");
    cases.extend([
        Case::new("EBB.ZREMRANGEBYRANK zset:# 0 0").before(&lowest),
        Case::new("EBB.ZMPOP 1 zset:# MIN").before(&lowest),
        Case::new("EBB.BZMPOP 1 1 zset:# MIN").before(&lowest),
        Case::new("EBB.BZPOPMIN zset:# 1").before(&lowest),
        Case::new("EBB.BZPOPMAX zset:# 1").before(&highest),
        // The first of these on each key takes all that were added to it.
        Case::new("EBB.ZREMRANGEBYSCORE zset:# -inf -1").before(&lowest),
        Case::new("EBB.ZREMRANGEBYLEX level:# (n +").before(&level(&on_new(ZADDEX))),
    ]);
    let twins = cases.into_iter().map(|case| case.goal(Goal::OfSameServer(1.25)));
    twins.chain(without_twins).collect()
}

/// The server's stall for the largest keys that are converted without `FORCE`.
pub fn convert(rig: &Rig, report: &mut Report) -> Result<()> {
    let many = Dataset::new(1, CONVERTED_MEMBERS);
    let long = Dataset::new(1, 1000).with_values_of(CONVERTED_BYTES / 1000 - 16);
    for contender in rig.turns(UNTUNED).into_iter().filter(|contender| contender.is_ebbtide()) {
        let node = rig.start(contender)?;
        for (name, prefix, dataset, add) in [
            ("A hash of 8,000 fields with TTLs", "hash:", many, HSETEX),
            ("A set of 8,000 members", "set:", many, SADDEX),
            ("A sorted set of 8,000 members", "zset:", many, ZADDEX),
            ("A hash of 4 MB", "hash:", long, HSETEX),
        ] {
            node.run(cmd!["FLUSHALL"]);
            sweep::load(&node, &dataset, add)?;
            for (target, shown) in [("NATIVE", "native"), ("EBBTIDE", "Ebbtide")] {
                let mut batch = Batch::default();
                batch.push(&["EBB.CONVERT", &key_name(prefix, 0), target, "DROPTTLS"]);
                let metric = Metric::new(format!("{name}, to {shown}"), Unit::Seconds);
                report.record(&metric.goal(Goal::Figure(0.05)), contender, node.cost(&batch)?);
            }
        }
    }
    Ok(())
}
