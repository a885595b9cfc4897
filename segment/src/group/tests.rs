//! The group against plain models.
