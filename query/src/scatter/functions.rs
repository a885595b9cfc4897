//! Names each function so that another node finds the very same one.

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

use super::proto::Function;
use super::proto::function::Library;
use crate::deadline::Deadline;
use crate::dialect::{conversion, conversion_target, written_functions};
use crate::functions::{Functions, Meanings, at_time, fixed_time, over_distinct_elements};
use crate::planner::scalar_function;
use crate::scan::count_distinct_integers;

const LIBRARIES: [Library; 3] = [Library::SingleStage, Library::MultiStage, Library::Internal];

impl Function {
    /// `None` for a function that no other node could find.
    pub(super) fn of_scalar(function: &ScalarUDF, deadline: Deadline) -> Option<Self> {
        let candidate = |library| Self {
            name: function.name().to_owned(),
            library: library as i32,
            now_ms: fixed_time(function),
            converts_to: conversion_target(function).map(ToString::to_string),
            ..Self::default()
        };
        LIBRARIES.into_iter().map(candidate).find(|candidate| candidate.scalar(deadline).as_deref() == Some(function))
    }

    pub(super) fn of_aggregate(function: &AggregateUDF) -> Option<Self> {
        let candidate = |(distinct_elements, library)| Self {
            name: function.name().to_owned(),
            library: library as i32,
            is_aggregate: true,
            distinct_elements,
            ..Self::default()
        };
        let mut candidates = itertools::iproduct!([false, true], LIBRARIES).map(candidate);
        candidates.find(|candidate| candidate.aggregate().as_deref() == Some(function))
    }

    pub(super) fn scalar(&self, deadline: Deadline) -> Option<Arc<ScalarUDF>> {
        static INTERNAL: LazyLock<Vec<Arc<ScalarUDF>>> =
            LazyLock::new(|| [written_functions(), SessionStateDefaults::default_scalar_functions()].concat());
        if let Some(data_type) = &self.converts_to {
            return Some(Arc::new(conversion(&data_type.parse().ok()?, self.name.starts_with("try_"))));
        }
        let found = match self.public_library() {
            Some(functions) => scalar_function(functions, &self.name)?,
            None => INTERNAL.iter().cloned().chain([Arc::new(deadline.into())]).find(|it| it.name() == self.name)?,
        };
        self.now_ms.map_or(Some(found.clone()), |now_ms| at_time(&found, now_ms).map(Arc::new))
    }

    pub(super) fn aggregate(&self) -> Option<Arc<AggregateUDF>> {
        static INTERNAL: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
            [vec![count_distinct_integers()], SessionStateDefaults::default_aggregate_functions()].concat()
        });
        let found = match self.public_library() {
            Some(functions) => functions.aggregate(&self.name)?,
            None => INTERNAL.iter().find(|it| it.name() == self.name)?.clone(),
        };
        if self.distinct_elements { over_distinct_elements(&found).map(Arc::new) } else { Some(found) }
    }

    fn public_library(&self) -> Option<&'static Functions> {
        match self.library() {
            Library::SingleStage => Some(Functions::of(Meanings::SingleStage)),
            Library::MultiStage => Some(Functions::of(Meanings::MultiStage)),
            Library::Internal => None,
        }
    }
}
