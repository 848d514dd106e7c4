//! The built-in programs that edit, each held to the same bounds as the editing tools.

use std::path::Path;

use super::{Judge, Verdict, options, words::Arg};

impl Judge<'_> {
    /// `None` if this is no way of editing that is known, or the phase has none.
    pub(super) fn editor(&mut self, name: &str, args: &[Arg]) -> Option<Verdict> {
        let verdict = match name {
            _ if !self.rules.edit => return None,
            "git" => self.git_editor(args)?,
            "mkdir" => self.create(name, "-p -v --parents", args),
            "touch" => self.create(name, "-a -c -m", args),
            "cp" | "mv" => self.transfer(name, args),
            _ => return None,
        };
        self.line.allowed.may_edit = true;
        Some(verdict)
    }

    fn create(&self, name: &str, known: &str, args: &[Arg]) -> Verdict {
        for operand in options::only(name, known, args)?.operands {
            self.places(operand.known()?)?.iter().try_for_each(|place| self.written(place))?;
        }
        Ok(())
    }

    /// `cp` and `mv`. There is no `cp -r`: a tree may hold links and settings.
    pub(super) fn transfer(&mut self, name: &str, args: &[Arg]) -> Verdict {
        let operands = options::only(name, "-f -n -p -v", args)?.operands;
        let Some((target, sources)) = operands.split_last() else { return Ok(()) };
        let (targets, mut moves_tree) = (self.places(target.known()?)?, false);
        for source in sources {
            for source in self.places(source.known()?)? {
                if name == "mv" {
                    self.rules.bounds.writable(&source)?;
                    self.rules.bounds.holds_none(&source)?;
                    // A link moves itself, so the directory that holds it changes too.
                    self.rules.bounds.writable(source.parent().unwrap_or(&source))?;
                    moves_tree |= source.is_dir() || source.is_symlink();
                }
                for target in &targets {
                    for place in [target.clone(), target.join(source.file_name().unwrap_or_default())] {
                        self.written(&place)?;
                        if source.is_dir() && !place.is_dir() {
                            self.rules.bounds.holds_none(&place)?;
                        }
                    }
                }
                if ["/dev", "/proc"].iter().any(|devices| source.starts_with(devices)) {
                    return Err(format!("`{name}` from a device is a redirect: use the editing tools"));
                }
            }
        }
        if moves_tree && self.line.in_loop {
            return Err("a directory may not be moved in a loop".into());
        }
        self.line.moved = moves_tree;
        Ok(())
    }

    fn written(&self, place: &Path) -> Verdict {
        self.rules.bounds.writable(place)?;
        // A glob later in the line was judged by the names that are there now.
        let is_new_option = |part: &Path| {
            part.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"-")) && !part.exists()
        };
        if place.ancestors().any(is_new_option) {
            return Err("a file whose name starts with `-` could be taken for an option".into());
        }
        Ok(())
    }
}
