//! Taking on a new config while running. Each shard opens again at once and takes its calls in flight along,
//! so none becomes uncertain, and a slow one keeps no other work back.

use std::{path::Path, sync::Arc};

use super::{instance::Instance, loaded_config::LoadedConfig};
use crate::{
    config::Config,
    model::{Code, Problem},
};

const REFUSED: &str = "The running config stays, and nothing is lost.";

impl Instance {
    /// All of the file takes effect, or none of it. Blocks.
    pub fn reload(&self, path: &Path) {
        let refusal = self.load(path).map(|loaded_config| self.switch_to(loaded_config)).err();
        match &refusal {
            Some(problem) => tracing::error!(code = problem.code.as_str(), "not reloaded: {problem}"),
            None => tracing::info!("reloaded; calls in flight end under the old config"),
        }
        let result = if refusal.is_some() { "refused" } else { "applied" };
        *self.refused_reload.lock() = refusal;
        self.metrics.reloads.with_label_values(&[result]).inc();
    }

    fn load(&self, path: &Path) -> Result<LoadedConfig, Problem> {
        let invalid = |why: String| {
            Problem::new(Code::ReloadInvalid, format!("{why} {REFUSED} Mend it, and send SIGHUP again."))
        };
        let unusable = |problem: Problem| invalid(problem.to_string());
        let config = Config::load(path).map_err(|error| invalid(error.to_string()))?;
        let fixed = self.storage.config.changes_that_need_a_restart(&config).join("`, `");
        if !fixed.is_empty() {
            let why = format!(
                "only a start reads `{fixed}`. {REFUSED} Undo that change and send SIGHUP again, or restart."
            );
            return Err(Problem::new(Code::ReloadNeedsRestart, why));
        }
        config.webhooks.check_secrets().and(config.api.check_secrets()).map_err(unusable)?;
        crate::registry::check_secrets(&config).map_err(unusable)?;
        let config = Arc::new(config);
        self.check_names(&config).map_err(|Problem { code, message }| Problem {
            code,
            message: format!("{message} The running config stays until the next SIGHUP."),
        })?;
        let loaded_config = LoadedConfig::new(config, self.storage.clock, &self.metrics).map_err(unusable)?;
        if loaded_config.config.inbound && !self.storage.current_config().inbound {
            self.storage.ensure_inbound_topic().map_err(|fault| unusable(fault.into_problem()))?;
        }
        Ok(loaded_config)
    }

    fn switch_to(&self, mut loaded_config: LoadedConfig) {
        loaded_config.carry_on_from(&self.loaded_config());
        self.set_loaded_config(loaded_config);
        self.start_probes();
        for shard in self.shards() {
            shard.reload();
        }
    }
}
