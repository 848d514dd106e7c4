//! Where an agent may write. Paths are compared as the kernel would resolve them.

use std::path::{Component, Path, PathBuf};

/// Names, at any depth, of what tells an agent's client or git which programs to run.
const SETTINGS: [&str; 4] = [".claude", ".claude.json", ".mcp.json", ".git"];
const PATH_BYTES_MAX: usize = 4096;
const LINKS_MAX: u32 = 40;

pub struct Bounds {
    pub project: PathBuf,
    pub cwd: PathBuf,
    /// The guard's own files and directories, inside the project or not.
    pub protected: Vec<PathBuf>,
}

impl Bounds {
    /// Judges the path that an editing tool was given.
    pub fn may_write(&self, path: &str) -> Result<(), String> {
        // Clients trim the path, and may cancel `..` before following links, so each reading must pass.
        let path = match path.trim() {
            "" => return Err("the path is empty".into()),
            path if path == "~" || path.starts_with("~/") => PathBuf::from(home()? + &path[1..]),
            path if path.starts_with('~') => return Err("the path is in another user's home".into()),
            path => self.cwd.join(path),
        };
        self.writable(&path)?;
        self.writable(&without_dots(&path))
    }

    pub(super) fn writable(&self, path: &Path) -> Result<(), String> {
        self.inside(path)?;
        self.not_own(path)
    }

    pub(super) fn inside(&self, path: &Path) -> Result<(), String> {
        let real = resolve(path)?;
        if real.starts_with(resolve(&self.project)?) {
            return Ok(());
        }
        Err(format!("{} is outside the project, {}", real.display(), self.project.display()))
    }

    pub(super) fn is_project(&self, path: &Path) -> bool {
        resolve(path).is_ok_and(|real| Ok(real) == resolve(&self.project))
    }

    /// Refuses the guard's files and the settings that would turn it off.
    pub(super) fn not_own(&self, path: &Path) -> Result<(), String> {
        let (real, project) = (resolve(path)?, resolve(&self.project)?);
        // The project itself may lie under such a name, as a client's worktrees do.
        let named = |path: &Path| {
            let within = path.strip_prefix(&project).or_else(|_| path.strip_prefix(&self.project));
            let is_setting = |name| SETTINGS.iter().any(|setting| Path::new(setting) == name);
            folded(within.unwrap_or(path)).iter().any(is_setting)
        };
        let within = folded(&real);
        if named(&real) || named(path) || self.own(&project).any(|own| within.starts_with(own)) {
            return Err(format!("{} belongs to the guard, git or the agent's settings", path.display()));
        }
        Ok(())
    }

    /// Refuses a directory whose removal would take one of those files with it.
    pub(super) fn holds_none(&self, path: &Path) -> Result<(), String> {
        let real = folded(&resolve(path)?);
        if self.own(&resolve(&self.project)?).any(|own| own.starts_with(&real)) {
            return Err(format!("{} holds files of the guard, git or the agent's settings", path.display()));
        }
        Ok(())
    }

    /// Settings may be links to files with ordinary names, so their targets are listed too.
    fn own(&self, project: &Path) -> impl Iterator<Item = PathBuf> {
        let linked = [".claude/settings.json", ".claude/settings.local.json"];
        let settings: Vec<_> = SETTINGS.iter().chain(&linked).map(|name| project.join(name)).collect();
        let paths = self.protected.iter().cloned().chain(settings);
        paths.map(|path| folded(&resolve(&path).unwrap_or(path)))
    }
}

pub(super) fn home() -> Result<String, String> {
    let home = std::env::var("HOME").ok().filter(|home| home.starts_with('/'));
    home.ok_or_else(|| "`~` cannot be resolved, as HOME is not set".into())
}

/// Some file systems ignore case.
fn folded(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

/// Cancels each `..` against the name before it, as `cd` does.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
        plain
    })
}

/// Follows every link on the way, even one whose target does not exist yet.
pub(super) fn resolve(path: &Path) -> Result<PathBuf, String> {
    if path.as_os_str().len() > PATH_BYTES_MAX || path.as_os_str().as_encoded_bytes().contains(&0) {
        return Err(format!("a path is longer than {PATH_BYTES_MAX} bytes or holds a NUL"));
    }
    let (mut real, mut links) = (PathBuf::new(), 0);
    let path = std::path::absolute(path).map_err(|error| format!("a path cannot be resolved: {error}"))?;
    follow(&mut real, &path, &mut links).ok_or_else(|| format!("{} cannot be resolved", path.display()))?;
    Ok(real)
}

fn follow(real: &mut PathBuf, path: &Path, links: &mut u32) -> Option<()> {
    for part in path.components() {
        match part {
            Component::CurDir => continue,
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        if let Ok(target) = real.read_link() {
            *links += 1;
            // /proc/self would name this process, not the one that writes.
            if *links > LINKS_MAX || real.starts_with("/proc") {
                return None;
            }
            real.pop();
            follow(real, &target, links)?;
        }
    }
    Some(())
}
