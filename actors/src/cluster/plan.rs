//! Decides who holds each key group, from a view alone. Planning again from its own result changes nothing.
//!
//! It first settles where each group is *wanted*, moving as few as evenness needs. A group then gets there by steps
//! that never leave it without a node that can answer: the new node follows as a replica, takes over once it has
//! caught up, and the old one lets go last.

use std::collections::HashMap;

use gamay_spec::Placement;
use uuid::Uuid;

use super::Target;
use super::view::{Holders, Placements, Role, View};

/// What a table asks for.
pub(super) struct Demand {
    pub table: Uuid,
    pub groups: u32,
    /// `None` if this node cannot read the table's config. Its groups then only fail over.
    pub placement: Option<Placement>,
}

/// By node: how many groups are to be owned by it, and how many held in either role.
#[derive(Default)]
struct Counts(HashMap<String, [isize; 2]>);

impl Counts {
    fn of<'a>(groups: impl IntoIterator<Item = &'a Holders>) -> Self {
        let mut counts = Self::default();
        groups.into_iter().for_each(|group| counts.add(&group.wanted, 1));
        counts
    }

    fn add(&mut self, wanted: &[String], sign: isize) {
        for (place, node) in wanted.iter().enumerate() {
            let [owned, held] = self.0.entry(node.clone()).or_default();
            (*owned, *held) = (*owned + sign * isize::from(place == 0), *held + sign);
        }
    }

    /// The count that matters for that place in `wanted`.
    fn at(&self, place: usize, node: &str) -> isize {
        self.0.get(node).map_or(0, |counts| counts[place.min(1)])
    }
}

/// Spreads one table evenly and, where that leaves a choice, all tables together.
struct Spreading<'a> {
    nodes: Vec<&'a String>,
    in_table: Counts,
    in_all: &'a mut Counts,
}

pub(super) fn plan(view: &View, demands: &[Demand]) -> Placements {
    let current = |demand: &Demand| {
        let mut groups = view.placements.get(&demand.table).cloned().unwrap_or_default();
        groups.resize_with(demand.groups as usize, Holders::default);
        (demand.table, groups)
    };
    let mut placements: Placements = demands.iter().map(current).collect();
    let mut in_all = Counts::of(placements.values().flatten());
    for demand in demands {
        let Some(groups) = placements.get_mut(&demand.table) else { continue };
        let nodes = demand.placement.iter().flat_map(|placement| view.of_tenant(&placement.tenant)).collect();
        let mut spreading = Spreading { nodes, in_table: Counts::of(&*groups), in_all: &mut in_all };
        let is_new = groups.iter().all(|group| group.wanted.is_empty());
        if let Some(placement) = demand.placement.as_ref().filter(|_| !view.is_held || is_new) {
            groups.iter_mut().for_each(|group| spreading.fill(group, placement.replication));
            while spreading.move_one(groups) {}
        }
        for (number, group) in (0..).zip(groups) {
            let spare = spreading.nodes.iter().cycle().nth(number as usize).copied();
            step(view, Target { table: demand.table, group: number }, group, spare);
        }
    }
    placements
}

impl Spreading<'_> {
    fn change(&mut self, group: &mut Holders, change: impl FnOnce(&mut Vec<String>)) {
        [&mut self.in_table, &mut *self.in_all].into_iter().for_each(|counts| counts.add(&group.wanted, -1));
        change(&mut group.wanted);
        [&mut self.in_table, &mut *self.in_all].into_iter().for_each(|counts| counts.add(&group.wanted, 1));
    }

    /// Gives the group as many fit nodes as it asks for, those that hold it already first.
    fn fill(&mut self, group: &mut Holders, replication: usize) {
        let kept = group.wanted.iter().filter(|node| self.nodes.contains(node)).take(replication).cloned().collect();
        self.change(group, |wanted| *wanted = kept);
        for place in group.wanted.len()..replication {
            let cost = |node: &&&String| {
                (group.role_of(node).is_none(), self.in_table.at(place, node), self.in_all.at(place, node))
            };
            let free = self.nodes.iter().filter(|node| !group.wanted.contains(node));
            let Some(node) = free.min_by_key(cost).map(|&node| node.clone()) else { return };
            self.change(group, |wanted| wanted.push(node));
        }
    }

    /// Makes the move that evens things out most, owners first. Returns whether there was one.
    fn move_one(&mut self, groups: &mut [Holders]) -> bool {
        let mut best = None;
        for (number, group) in groups.iter().enumerate() {
            for (place, from) in group.wanted.iter().enumerate() {
                for &to in &self.nodes {
                    let gap = |counts: &Counts| counts.at(place, from) - counts.at(place, to);
                    let (gaps, has_copy) = ((gap(&self.in_table), gap(self.in_all)), group.wanted.contains(to));
                    if gaps > (1, 1) && (place == 0 || !has_copy) {
                        best = best.max(Some(((place == 0, has_copy, gaps), number, place, to)));
                    }
                }
            }
        }
        let Some((_, number, place, to)) = best else { return false };
        self.change(&mut groups[number], |wanted| match wanted.iter().position(|node| node == to) {
            Some(other) => wanted.swap(place, other),
            None => wanted[place] = to.clone(),
        });
        true
    }
}

/// Takes a group one step towards where it is wanted. `spare` is for one that has nowhere else to go.
fn step(view: &View, target: Target, group: &mut Holders, spare: Option<&String>) {
    let Holders { owner, replicas, wanted } = group;
    let is_following = |node: &&String| view.is_ready(node, Role::Replica, target);
    let fit: Vec<_> = wanted.iter().filter(|node| view.is_fit(node)).collect();
    owner.take_if(|owner| !view.members.contains_key(owner));
    replicas.retain(|replica| view.members.contains_key(replica));
    // When an owner dies its replicas stop following, and still have the newest rows.
    let heir =
        replicas.iter().max_by_key(|node| (view.is_fit(node), is_following(node), fit.first() == Some(node))).cloned();
    for &node in &fit {
        if owner.as_ref() != Some(node) && !replicas.contains(node) {
            replicas.push(node.clone());
        }
    }

    let successor = match owner {
        None => heir.as_ref().or(fit.first().copied()).or(spare),
        // Nothing can follow an owner that does not run.
        Some(owner) if !view.is_fit(owner) && !view.is_ready(owner, Role::Owner, target) => {
            heir.as_ref().filter(|heir| view.is_fit(heir)).or(fit.first().copied())
        }
        Some(owner) if fit.is_empty() && !view.is_fit(owner) => {
            replicas.iter().find(|it| view.is_fit(it) && is_following(it))
        }
        Some(owner) => fit.first().copied().filter(|first| *first != owner).filter(is_following),
    };
    if let Some(successor) = successor.cloned() {
        replicas.retain(|replica| *replica != successor);
        // The old owner stays listed, so that its successor asks it to commit first.
        replicas.extend(owner.replace(successor));
    } else if let Some(owner) = owner.as_ref().filter(|owner| view.is_ready(owner, Role::Owner, target))
        && fit.iter().all(|node| *node == owner || is_following(node))
    {
        replicas.retain(|replica| wanted.contains(replica));
    }
}

#[cfg(test)]
mod tests {
    use super::super::view::Member;
    use super::*;

    struct Simulation {
        view: View,
        demands: Vec<Demand>,
    }

    impl Simulation {
        /// Tables are given as their groups and replication.
        fn new(nodes: &[&str], tables: &[(u32, usize)]) -> Self {
            let demand = |(id, &(groups, replication))| Demand {
                table: Uuid::from_u128(id),
                groups,
                placement: Some(Placement { replication, tenant: "all".to_owned(), partitioning: None }),
            };
            let mut all = Self { view: View::default(), demands: (0..).zip(tables).map(demand).collect() };
            nodes.iter().for_each(|node| all.join(node, "all"));
            all.settle();
            all
        }

        fn join(&mut self, node: &str, tag: &str) {
            self.view.members.insert(node.to_owned(), Member { tags: vec![tag.to_owned()], ..Member::default() });
        }

        fn groups(&self) -> Vec<(Target, Holders)> {
            let of_table = |(&table, groups): (&Uuid, &Vec<Holders>)| {
                (0..).map(move |group| Target { table, group }).zip(groups.clone())
            };
            self.view.placements.iter().flat_map(of_table).collect()
        }

        /// Plans, and has the nodes follow, until nothing changes. Returns how many copies had to be loaded.
        fn settle(&mut self) -> usize {
            let mut loaded = 0;
            for _round in 0..20 {
                let (before, planned) = (self.view.clone(), plan(&self.view, &self.demands));
                if std::mem::replace(&mut self.view.placements, planned) == self.view.placements {
                    return loaded;
                }
                self.view
                    .members
                    .values_mut()
                    .for_each(|member| (member.owning, member.following) = Default::default());
                for (target, group) in self.groups() {
                    let old = before.holders(target).cloned().unwrap_or_default();
                    let could_answer = |node: &String| before.members.contains_key(node) && old.role_of(node).is_some();
                    let stays_answered = group.owner.iter().any(could_answer) || !old.all().any(could_answer);
                    assert!(stays_answered, "{old:?} became {group:?}");
                    loaded += group.all().filter(|node| !could_answer(node)).count();
                    for node in group.all() {
                        let member = self.view.members.get_mut(node).unwrap();
                        let is_owner = group.role_of(node) == Some(Role::Owner);
                        if is_owner { &mut member.owning } else { &mut member.following }.insert(target);
                    }
                }
            }
            panic!("the plan never settles");
        }

        /// By node: the groups that it owns, and all that it holds.
        fn loads(&self) -> Vec<(usize, usize)> {
            let roles = |node: &String| self.groups().iter().filter_map(|(_, it)| it.role_of(node)).collect::<Vec<_>>();
            let count = |roles: Vec<Role>| (roles.iter().filter(|&&role| role == Role::Owner).count(), roles.len());
            self.view.members.keys().map(roles).map(count).collect()
        }
    }

    #[test]
    fn a_new_node_takes_its_share_and_nothing_else_moves() {
        for (tables, share) in [(vec![(12, 1)], (3, 3)), (vec![(12, 2)], (3, 6)), (vec![(1, 1); 12], (3, 3))] {
            let mut cluster = Simulation::new(&["a", "b", "c"], &tables);
            cluster.join("d", "all");
            assert_eq!((cluster.settle(), cluster.loads()), (share.1, vec![share; 4]), "{tables:?}");
        }
    }

    #[test]
    fn only_the_copies_of_a_dead_or_drained_node_move() {
        let mut cluster = Simulation::new(&["a", "b", "c", "d"], &[(12, 1)]);
        cluster.view.members.remove("a");
        assert_eq!((cluster.settle(), cluster.loads()), (3, vec![(4, 4); 3]));
        cluster.view.drained.insert("b".to_owned());
        assert_eq!((cluster.settle(), cluster.loads()), (4, vec![(0, 0), (6, 6), (6, 6)]));
    }

    #[test]
    fn a_hold_lets_replicas_stand_in_and_makes_no_copies() {
        let mut cluster = Simulation::new(&["a", "b", "c"], &[(6, 2)]);
        let before = cluster.view.placements.clone();
        cluster.view.is_held = true;
        cluster.view.members.remove("a");
        assert_eq!(cluster.settle(), 0);
        assert_eq!(cluster.loads().iter().map(|load| load.0).sum::<usize>(), 6);
        cluster.join("a", "all");
        cluster.join("d", "all");
        assert_eq!((cluster.settle(), cluster.view.placements), (4, before));
    }

    #[test]
    fn an_owner_that_cannot_run_can_be_drained() {
        let mut cluster = Simulation::new(&["a", "b"], &[(2, 2)]);
        cluster.view.members.values_mut().for_each(|member| (member.owning, member.following) = Default::default());
        cluster.view.drained.insert("a".to_owned());
        let planned = plan(&cluster.view, &cluster.demands);
        assert!(planned.values().flatten().all(|group| group.owner.as_deref() == Some("b")), "{planned:?}");
    }

    #[test]
    fn a_table_whose_config_the_planner_cannot_read_still_fails_over() {
        let mut cluster = Simulation::new(&["a", "b", "c"], &[(3, 2)]);
        cluster.demands[0].placement = None;
        cluster.view.members.remove("a");
        assert_eq!(cluster.settle(), 0);
        assert!(cluster.groups().iter().all(|(_, group)| group.owner.is_some()));
    }

    #[test]
    fn tenants_keep_to_their_nodes() {
        let mut cluster = Simulation::new(&["a"], &[(4, 2)]);
        cluster.join("b", "other");
        assert_eq!((cluster.settle(), cluster.loads()), (0, vec![(4, 4), (0, 0)]));
        cluster.demands[0].placement.as_mut().unwrap().tenant = "other".to_owned();
        assert_eq!((cluster.settle(), cluster.loads()), (4, vec![(0, 0), (4, 4)]));
    }

    #[test]
    fn any_history_of_joins_and_deaths_ends_even() {
        let mut cluster = Simulation::new(&["0"], &[(7, 2), (3, 3), (1, 1), (1, 2), (16, 1)]);
        for turn in 1..60_u32 {
            let node = (1 + turn.wrapping_mul(2_654_435_761).rotate_left(9) % 6).to_string();
            if cluster.view.members.remove(&node).is_none() {
                cluster.join(&node, "all");
            }
            cluster.settle();
            for demand in &cluster.demands {
                let (groups, nodes) = (&cluster.view.placements[&demand.table], cluster.view.members.len());
                assert!(
                    groups
                        .iter()
                        .all(|group| group.all().count() == demand.placement.as_ref().unwrap().replication.min(nodes)),
                    "{groups:?}"
                );
                let owned = |node| groups.iter().filter(|group| group.owner.as_ref() == Some(node)).count();
                assert!(cluster.view.members.keys().all(|node| owned(node) <= groups.len().div_ceil(nodes)));
            }
        }
    }
}
