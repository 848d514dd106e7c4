//! What people and programs can ask a shard to change: one [`Command`] for each kind of change.

mod backfill;
mod bulk;
pub(super) mod command;
mod confirm;
pub mod corrections;
pub mod decide;
mod erase;
mod handle;
pub mod late_receipts;
mod missing_outputs;
pub mod notes;
pub mod pauses;
pub mod refusals;
pub mod rereading;
pub mod resolution;
mod submit;
pub mod two_person;

pub use backfill::{BackfillBatch, BatchResult};
pub use bulk::{ApplyBulk, BulkAction, Forecast, OperationSummary, PreviewBulk};
#[cfg(test)]
pub use command::ReplaceBinding;
pub use command::{Command, RecordAction, SaveNow};
pub use confirm::ConfirmReports;
pub use erase::EraseSubject;
pub use handle::Handle;
pub use late_receipts::RecordLateReceipts;
pub use pauses::{AddPause, EndPauses};
pub use submit::{CREATED_AT, InboundEvent, SubmitEvents, SubmitResults};
