//! One linear pass before the parser, which backtracks on nested text and reads comments and here-documents
//! inside substitutions otherwise than bash does. The parser gets text with none of the three: a substitution
//! becomes `$(N)`, N being its place in a list.

use super::{Verdict, deeper};

/// The parser's time doubles with each of these in a word.
const BRACKETS_MAX: usize = 8;
const UNCLOSED: &str = "it does not parse: a quote, bracket or here-document is not closed";
const INTERRUPTED: &str = "a bracket or substitution comes between `<<` and its here-document";
const JOINED: &str = "a word that touches `<(` or `)` is not read: put a space between them";

pub fn flatten(script: &str, substitutions: &mut Vec<Option<String>>) -> Verdict<String> {
    if script.contains(|c: char| c.is_ascii_control() && !"\t\n\r".contains(c)) {
        return Err("it holds a control character".into());
    }
    Reader { rest: script, substitutions }.commands(0, false)
}

struct Reader<'a> {
    rest: &'a str,
    substitutions: &'a mut Vec<Option<String>>,
}

struct HereDocument<'a> {
    end: &'a str,
    quoted: bool,
    indented: bool,
}

fn ends_word(c: char) -> bool {
    " \t\n;&|()<>".contains(c)
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Verdict<&'a str> {
        let (text, rest) = self.rest.split_once(end).ok_or(UNCLOSED)?;
        self.rest = rest;
        Ok(text)
    }

    fn before(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let (text, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        text
    }

    /// Reads to the end, or past the `)` that closes a substitution.
    fn commands(&mut self, outer: usize, substituted: bool) -> Verdict<String> {
        let (mut out, mut documents) = (String::new(), Vec::new());
        let (mut depth, mut in_word, mut brackets) = (outer, false, 0);
        while let Some(c) = self.next() {
            let lifted = self.substitutions.len();
            match c {
                '\\' if self.take("\n") => {
                    if out.ends_with(['$', '<', '>', '(']) {
                        return Err("a line is continued in the middle of an operator".into());
                    }
                    continue;
                }
                // The tokenizer would take `\$'` for the start of `$'...'`.
                '\\' if self.take("$") => out += "'$'",
                '\\' => out.extend(['\\', self.next().ok_or(UNCLOSED)?]),
                '\'' => out += &format!("'{}'", self.until("'")?),
                '"' => self.double_quoted(&mut out, depth)?,
                '$' if self.take("'") => out += &self.escaped()?,
                '$' if self.rest.starts_with('"') => return Err("`$\"...\"` is not read".into()),
                '$' | '`' => out += &self.expansion(c, depth)?,
                '#' if !in_word => _ = self.before(|c| c == '\n'),
                '<' | '>' if out.ends_with('}') => return Err("`{name}>` sets a variable".into()),
                '<' | '>' if in_word && self.rest.starts_with('(') => return Err(JOINED.into()),
                '(' | ')' if !documents.is_empty() => return Err(INTERRUPTED.into()),
                ')' if depth > outer && self.rest.starts_with(|c| !ends_word(c)) => return Err(JOINED.into()),
                '<' if self.take("<<") => out += "<<<",
                '<' if self.take("<") => {
                    documents.push(self.here_document()?);
                    out += "</dev/null";
                }
                '\n' if !documents.is_empty() => {
                    documents.drain(..).try_for_each(|document| self.body(&document))?;
                    // Some versions of bash join the commands that follow one.
                    if substituted && !self.rest.trim_start().starts_with(')') {
                        return Err("a here-document must be the last thing in its `$(...)`".into());
                    }
                    out.push(c);
                }
                '(' if in_word || self.rest.starts_with('(') => {
                    return Err("functions, arrays, `((...))` and extended globs are not allowed".into());
                }
                '(' => {
                    depth = deeper(depth)?;
                    out.push(c);
                }
                ')' if depth > outer => {
                    depth -= 1;
                    out.push(c);
                }
                ')' if substituted => return Ok(out),
                ')' => return Err(UNCLOSED.into()),
                _ => out.push(c),
            }
            in_word = !ends_word(c);
            brackets = if in_word { brackets + usize::from(c == '[') } else { 0 };
            if brackets > BRACKETS_MAX {
                return Err(format!("a word has more than {BRACKETS_MAX} unquoted `[`"));
            }
            if !documents.is_empty() && self.substitutions.len() > lifted {
                return Err(INTERRUPTED.into());
            }
        }
        if substituted || depth > outer || !documents.is_empty() { Err(UNCLOSED.into()) } else { Ok(out) }
    }

    fn double_quoted(&mut self, out: &mut String, depth: usize) -> Verdict {
        out.push('"');
        loop {
            match self.next().ok_or(UNCLOSED)? {
                '"' => break,
                '\\' if !out.ends_with('$') && self.take("\n") => {}
                '\\' if self.rest.starts_with('\n') => return Err("a line is continued after `$`".into()),
                '\\' => out.extend(['\\', self.next().ok_or(UNCLOSED)?]),
                c @ ('$' | '`') => *out += &self.expansion(c, depth)?,
                c => out.push(c),
            }
        }
        out.push('"');
        Ok(())
    }

    /// `$'...'`, whose other escapes could spell anything.
    fn escaped(&mut self) -> Verdict<String> {
        let text = self.until("'")?.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r");
        if text.contains('\\') {
            return Err("escapes but \\n, \\t and \\r are not read in `$'...'`".into());
        }
        Ok(format!("'{text}'"))
    }

    /// What follows `$` or a backquote. `$?` stands in for any number.
    fn expansion(&mut self, first: char, depth: usize) -> Verdict<String> {
        let inner = if first == '`' {
            let rest = self.until("`")?;
            if rest.contains('\\') {
                return Err("a backslash between backquotes is not read: use `$(...)`".into());
            }
            Reader { rest, substitutions: self.substitutions }.commands(deeper(depth)?, false)?
        } else if self.take("((") {
            return self.arithmetic().map(|()| "$?".into());
        } else if self.take("(") {
            self.commands(deeper(depth)?, true)?
        } else if self.take("{") {
            let inside = self.until("}")?;
            let unindexed = inside.strip_suffix("[0]").or(inside.strip_suffix("[@]")).unwrap_or(inside);
            if unindexed.contains(['\'', '"', '`', '\\', '(', ')', '{', '[', '<', '>', '\n']) {
                return Err("quotes, brackets and substitutions inside `${...}` are not read".into());
            }
            return Ok(format!("${{{inside}}}"));
        } else if self.rest.starts_with(['[', '`']) {
            return Err("`$` before `[` or a backquote is not read".into());
        } else {
            return Ok(if self.take("$") { "$?" } else { "$" }.into());
        };
        self.substitutions.push(Some(inner));
        Ok(format!("$({})", self.substitutions.len() - 1))
    }

    /// Bash evaluates a variable's value as arithmetic in turn, and that can run commands.
    fn arithmetic(&mut self) -> Verdict {
        let mut open = 0;
        loop {
            match self.next().ok_or(UNCLOSED)? {
                '(' => open += 1,
                ')' if open > 0 => open -= 1,
                ')' if self.take(")") => return Ok(()),
                c if c.is_ascii_digit() || " +-*/%<>".contains(c) => {}
                _ => return Err("arithmetic on anything but numbers can run commands".into()),
            }
        }
    }

    fn here_document(&mut self) -> Verdict<HereDocument<'a>> {
        let indented = self.take("-");
        self.before(|c| c != ' ');
        let word = self.before(ends_word);
        let between = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
        let unquoted = between('\'').or(between('"')).or(word.strip_prefix('\\'));
        let end = unquoted.unwrap_or(word);
        if end.is_empty() || !end.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err("a here-document must end at a plain word, such as EOF".into());
        }
        Ok(HereDocument { end, quoted: unquoted.is_some(), indented })
    }

    fn body(&mut self, document: &HereDocument) -> Verdict {
        while !self.rest.is_empty() {
            let line = self.before(|c| c == '\n');
            self.take("\n");
            let line = if document.indented { line.trim_start_matches('\t') } else { line };
            if line == document.end {
                return Ok(());
            }
            // Inside a substitution, bash ends the document at `EOF)` as well.
            if line.starts_with(document.end) && line.contains(')') {
                return Err("the word that ends a here-document must be alone on its line".into());
            }
            let expands = line.ends_with('\\') || ["$(", "${", "$[", "`"].iter().any(|s| line.contains(s));
            if expands && !document.quoted {
                return Err("the here-document would be expanded: quote its word, as in <<'EOF'".into());
            }
        }
        Err(UNCLOSED.into())
    }
}
