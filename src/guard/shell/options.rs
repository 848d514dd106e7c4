//! Two ways to read a program's options: against a list of all that are harmless, or of the few that are not.

use super::{Verdict, listed, words::Arg};

#[derive(Default)]
pub struct Options {
    pub given: Vec<(String, Option<Arg>)>,
    pub operands: Vec<Arg>,
}

impl Options {
    pub fn has(&self, names: &str) -> bool {
        self.given.iter().any(|(name, _)| listed(names, name))
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &Arg> {
        self.given.iter().filter(move |(name, _)| listed(names, name)).filter_map(|(_, value)| value.as_ref())
    }
}

pub fn unforeseen(program: &str, arg: &Arg) -> String {
    format!("`{arg}` could become an option of `{program}`: write it out, or quote it and start it with `./`")
}

pub fn refused(program: &str, option: &str) -> String {
    format!("`{program} {}` is not known to be harmless", super::brief(option))
}

/// Refuses an option whose name is not known.
fn is_long(program: &str, option: &Arg) -> Verdict<bool> {
    let is_long = option.text.starts_with("--");
    let is_named = option.exact || is_long && option.text.contains('=') && !option.splits;
    if is_named { Ok(is_long) } else { Err(unforeseen(program, option)) }
}

/// Accepts only the options in `known`, unabbreviated. There, `-o=` takes a value.
pub fn only(program: &str, known: &str, args: &[Arg]) -> Verdict<Options> {
    read(program, known, args, false)
}

/// The same for a program whose options end at its first operand.
pub fn leading(program: &str, known: &str, args: &[Arg]) -> Verdict<Options> {
    read(program, known, args, true)
}

fn read(program: &str, known: &str, args: &[Arg], stops: bool) -> Verdict<Options> {
    let (mut options, mut args) = (Options::default(), args.iter());
    while let Some(arg) = args.next() {
        if arg.is("--") {
            break;
        }
        if !arg.may_be_option || arg.is("-") {
            options.operands.push(arg.clone());
            if stops {
                break;
            }
            continue;
        }
        let is_long = is_long(program, arg)?;
        let names: Vec<_> = match arg.text.split_once('=') {
            Some((name, value)) if is_long => vec![(name.to_owned(), Some(value))],
            None if is_long => vec![(arg.text.clone(), None)],
            _ => {
                let rest = |at: usize| Some(&arg.text[at..]).filter(|rest| !rest.is_empty());
                arg.text
                    .char_indices()
                    .skip(1)
                    .map(|(at, c)| (format!("-{c}"), rest(at + c.len_utf8())))
                    .collect()
            }
        };
        for (name, attached) in names {
            if listed(known, &format!("{name}=")) {
                let value = attached.map(|text| arg.ending(text)).or_else(|| args.next().cloned());
                if let Some(value) = value.as_ref().filter(|value| !value.single) {
                    return Err(unforeseen(program, value));
                }
                options.given.push((name, value));
                break;
            }
            if !listed(known, &name) {
                return Err(refused(program, &name));
            }
            options.given.push((name, None));
        }
    }
    options.operands.extend(args.cloned());
    Ok(options)
}

/// Refuses the options in `harmful`, abbreviated or combined too. There, `-k=` is a harmless option whose
/// value may follow it in the same word. Values in words of their own are read as options, to be safe.
pub fn without(program: &str, harmful: &str, args: &[Arg]) -> Verdict {
    let mut may_be_value = false;
    for arg in args {
        if arg.is("--") && !may_be_value {
            break;
        }
        may_be_value = arg.may_be_option && !arg.text.contains('=');
        if !arg.may_be_option || arg.is("--") {
            continue;
        }
        let is_long = is_long(program, arg)?;
        let name = arg.text.split('=').next().unwrap_or_default();
        let is_harmful = if is_long {
            harmful.split_ascii_whitespace().any(|option| option.starts_with(name))
        } else {
            let letters = arg.text.chars().skip(1).take_while(|c| !listed(harmful, &format!("-{c}=")));
            letters.map(|c| format!("-{c}")).any(|option| listed(harmful, &option))
        };
        if is_harmful {
            return Err(format!("`{program} {arg}` can write a file, run a program or change the system"));
        }
    }
    Ok(())
}
