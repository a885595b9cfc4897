//! What operators ask of stored rows: reload, purge and drop. The compactor does each, between its own rewrites.

use std::sync::Arc;

use gamay_segment::{Filter, Part, Removal, Rewrite, RowSet, Segment, SegmentView};

use super::compactor::Compactor;
use super::definition::compile_purge;
use super::{Call, KeyGroup, Table};
use crate::error::{NodeError, Result};
use crate::runtime::Handles;

/// A failed request is its sender's to know of, and no problem of the table's.
struct Request<T>(T);

struct Reload(Option<String>);

struct DropSegments(Option<String>);

/// A predicate, compiled for one layout.
#[derive(Clone)]
pub(super) struct Purge {
    pub filter: Filter,
    /// Then the keys themselves may be what must go, so they leave no tombstone.
    pub reads_key: bool,
}

impl Table {
    /// Rewrites the outdated segments, or the one that is named, with the config's types, codecs and indexes.
    pub(crate) async fn reload(&self, segment: Option<String>) -> Result<()> {
        self.tell_all(Call::Reload(segment)).await
    }

    /// Removes the rows for which the SQL `predicate` is true, and rewrites the files that held them.
    /// Returns how many there were.
    pub async fn purge(&self, predicate: &str) -> Result<usize> {
        Ok(self.ask_all::<usize>(Call::Purge(predicate.to_owned())).await?.into_iter().sum())
    }

    /// Removes the rows of one segment, or of all, and forgets their keys. Stream positions stay as they are.
    pub async fn drop_segments(&self, segment: Option<String>) -> Result<()> {
        let Some(name) = segment else { return self.tell_all(Call::DropSegments(None)).await };
        let found = self.segments().await?.into_iter().find(|segment| segment.name == name);
        let found = found.ok_or(NodeError::NoSuchSegment(name))?;
        self.ask(found.key_group, Call::DropSegments(Some(found.name))).await
    }
}

impl KeyGroup {
    pub(super) async fn reload(&self, segment: Option<String>) -> Result<()> {
        self.shared.run()?.compactor().ask(Request(Reload(segment))).await?
    }

    pub(super) async fn purge(&self, predicate: &str) -> Result<usize> {
        let (_no_import, run) = (self.without_import()?, self.shared.run()?);
        run.compactor().ask(Request(compile_purge(predicate, &run.definition.spec)?)).await?
    }

    pub(super) async fn drop_segments(&self, segment: Option<String>) -> Result<()> {
        let _no_import = self.without_import()?;
        self.shared.run()?.compactor().ask(Request(DropSegments(segment))).await?
    }
}

impl Handles<Request<Reload>> for Compactor {
    type Reply = Result<()>;

    async fn handle(&mut self, Request(Reload(name)): Request<Reload>) -> Result<Self::Reply> {
        let is_named = |view: &SegmentView| name.as_ref().is_none_or(|name| name == view.segment.name());
        let outdated = self.committed().into_iter().filter(|view| is_named(view) && view.segment.is_outdated());
        Ok(self.renew(outdated.collect(), None).await)
    }
}

impl Handles<Request<Purge>> for Compactor {
    type Reply = Result<usize>;

    async fn handle(&mut self, Request(purge): Request<Purge>) -> Result<Self::Reply> {
        Ok(self.purge(purge).await)
    }
}

impl Handles<Request<DropSegments>> for Compactor {
    type Reply = Result<()>;

    async fn handle(&mut self, Request(DropSegments(name)): Request<DropSegments>) -> Result<Self::Reply> {
        let (group, wanted) = (self.run.group.clone(), name.clone());
        let remove = move || {
            let choice = |segment: &Segment, rows: &mut RowSet| {
                if wanted.as_ref().is_some_and(|name| name != segment.name()) {
                    rows.clear();
                }
                Ok(())
            };
            Ok(group.remove(Removal::Forget, &choice)?)
        };
        match (self.work(remove).await?.winners, name) {
            (0, Some(name)) => Ok(Err(NodeError::NoSuchSegment(name))),
            _ => Ok(self.run.commit().await),
        }
    }
}

impl Compactor {
    /// The rows go in one commit. Their values then leave the files, a segment at a time.
    pub(super) async fn purge(&self, purge: Purge) -> Result<usize> {
        let (group, removing) = (self.run.group.clone(), purge.clone());
        let removal = if purge.reads_key { Removal::Forget } else { Removal::Hide };
        let removed = self.work(move || Ok(group.remove(removal, &|segment, rows| removing.narrow(segment, rows))?));
        let removed = removed.await.map_err(NodeError::of_predicate)?;
        self.run.commit().await?;

        // A superseded row may be an earlier version of a purged one, whether it matches or not.
        let (committed, testing) = (self.committed(), purge.clone());
        let has_versions = matches!(self.run.definition.spec.mode, gamay_spec::Mode::Upsert(_));
        let find = move || {
            let mut holders = Vec::new();
            for view in committed {
                let mut hidden = RowSet::full(view.segment.rows());
                hidden.subtract(&view.live_rows());
                testing.narrow(&view.segment, &mut hidden)?;
                if !hidden.is_empty() || (has_versions && view.winner_count() < view.segment.rows()) {
                    holders.push(view);
                }
            }
            Ok(holders)
        };
        self.renew(self.work(find).await.map_err(NodeError::of_predicate)?, Some(purge)).await?;
        Ok(removed.live)
    }

    async fn renew(&self, views: Vec<SegmentView>, purge: Option<Purge>) -> Result<()> {
        for view in views {
            let (mut rewrite, purge) = (Rewrite::renewing(self.run.group.layout(), &view), purge.clone());
            let blank = move || {
                purge.map(|purge| rewrite.blank(&|segment, rows| purge.narrow(segment, rows))).transpose()?;
                Ok(rewrite)
            };
            self.rewrite(Part::Rows, self.work(blank).await?).await?;
        }
        Ok(())
    }
}

impl Purge {
    pub fn new(predicate: Arc<dyn gamay_segment::Expression>, table: &gamay_spec::Table) -> Self {
        let reads_key = predicate.inputs().iter().any(|column| table.primary_key.contains(column));
        Self { filter: Filter::Expression(predicate), reads_key }
    }

    pub fn narrow(&self, segment: &Segment, rows: &mut RowSet) -> gamay_segment::Result<()> {
        self.filter.narrow(segment, rows).map(drop)
    }
}
