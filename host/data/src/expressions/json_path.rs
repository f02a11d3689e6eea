//! Translates the JSONPath of Confluent's transforms to CEL.

use super::script::{Kind, Term, loosely_equal};
use super::tokens::{Token, Tokens, quoted};

/// The variable for each item of an array that a filter is applied to.
const ITEM: &str = "item";

type Parsed<T = String> = Result<T, String>;

/// Translates a path with no filter. `root` is what `$` stands for.
pub fn field_to_cel(source: &str, root: &str) -> Parsed {
    let mut tokens = Tokens::new(source)?;
    tokens.expect("$")?;
    let path = steps(&mut tokens, root)?;
    tokens.expect_end().map(|()| path)
}

/// Translates a path into whether it finds anything. It may end in a filter such as `[?(@.a == 1)]`.
pub fn condition_to_cel(source: &str, root: &str) -> Parsed {
    let translate = |current: Option<&str>| {
        let mut tokens = Tokens::new(source)?;
        tokens.take("$");
        let path = steps(&mut tokens, root)?;
        if !tokens.take("[") {
            return tokens.expect_end().map(|()| (path, None));
        }
        tokens.expect("?")?;
        tokens.expect("(")?;
        let mut parser = Parser { tokens, root, current: current.unwrap_or(&path) };
        let condition = parser.either()?;
        parser.tokens.expect(")")?;
        parser.tokens.expect("]")?;
        parser.tokens.expect_end()?;
        Ok((path, Some(condition)))
    };
    match (translate(None)?, translate(Some(ITEM))?) {
        ((path, Some(condition)), _) if path == root => Ok(condition),
        ((path, Some(condition)), (_, Some(of_item))) => {
            Ok(format!("type({path}) == list ? {path}.exists({ITEM}, {of_item}) : {condition}"))
        }
        ((path, _), _) => Ok(format!("{path} != null")),
    }
}

/// Takes names and indexes, up to a filter.
fn steps(tokens: &mut Tokens<'_>, start: &str) -> Parsed {
    let mut path = start.to_owned();
    loop {
        let is_filter = |tokens: &Tokens<'_>| {
            tokens.rest().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('?'))
        };
        let has_dot = tokens.take(".");
        if is_filter(tokens) {
            return Ok(path);
        } else if tokens.take("[") {
            let index = tokens.take_literal()?.ok_or_else(|| tokens.not_understood())?;
            tokens.expect("]")?;
            path += &format!("[{index}]");
        } else if has_dot {
            path += &format!("[{}]", quoted(tokens.take_word()?));
        } else {
            return Ok(path);
        }
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    root: &'a str,
    /// What `@` stands for.
    current: &'a str,
}

impl Parser<'_> {
    fn either(&mut self) -> Parsed {
        self.tokens.enter()?;
        let mut cel = self.condition()?;
        // CEL gives the two operators the same precedence as JSONPath does.
        while let Some(operator) = self.tokens.take_any(&["&&", "||"]) {
            cel += &format!(" {operator} {}", self.condition()?);
        }
        self.tokens.leave();
        Ok(format!("({cel})"))
    }

    fn condition(&mut self) -> Parsed {
        let negation = if self.tokens.take("!") { "!" } else { "" };
        if self.tokens.take("(") {
            let inner = self.either()?;
            return self.tokens.expect(")").map(|()| format!("{negation}{inner}"));
        }
        let left = self.operand()?;
        let cel = match self.tokens.take_any(&["===", "!==", "==", "!=", "<=", ">=", "<", ">", "=~", "in", "nin"]) {
            None => format!("({} != null)", left.cel),
            Some("==") => loosely_equal(&left, &self.operand()?),
            Some("!=") => format!("(!{})", loosely_equal(&left, &self.operand()?)),
            Some(operator @ ("===" | "!==")) => format!("({} {} {})", left.cel, &operator[..2], self.operand()?.cel),
            Some("=~") => format!("({0} != null && string({0}).matches({1}))", left.cel, self.regex()?),
            Some("in") => format!("({} in {})", left.cel, self.list()?),
            Some("nin") => format!("(!({} in {}))", left.cel, self.list()?),
            Some(operator) => {
                let right = self.operand()?;
                let paths = [&left, &right].into_iter().filter(|term| term.kind == Kind::Path);
                let guards: String = paths.map(|path| format!("{} != null && ", path.cel)).collect();
                format!("({guards}{} {operator} {})", left.cel, right.cel)
            }
        };
        Ok(format!("{negation}{cel}"))
    }

    fn operand(&mut self) -> Parsed<Term> {
        let start = match self.tokens.take_any(&["@", "$"]) {
            Some("@") => self.current,
            Some(_) => self.root,
            None => return Ok(Term { cel: self.literal()?, kind: Kind::Literal }),
        };
        Ok(Term { cel: steps(&mut self.tokens, start)?, kind: Kind::Path })
    }

    fn literal(&mut self) -> Parsed {
        self.tokens.take_literal()?.ok_or_else(|| self.tokens.not_understood())
    }

    fn list(&mut self) -> Parsed {
        self.tokens.expect("[")?;
        let mut items = vec![self.literal()?];
        while self.tokens.take(",") {
            items.push(self.literal()?);
        }
        self.tokens.expect("]").map(|()| format!("[{}]", items.join(", ")))
    }

    /// Takes `/pattern/flags`, which must match the whole text.
    fn regex(&mut self) -> Parsed {
        let rest = self.tokens.rest().strip_prefix('/').ok_or_else(|| self.tokens.not_understood())?;
        let end = rest.match_indices('/').map(|(at, _)| at).find(|&at| !rest[..at].ends_with('\\'));
        let pattern = &rest[..end.ok_or_else(|| self.tokens.not_understood())?];
        self.tokens.skip_bytes(pattern.len() + 2);
        let flags = match self.tokens.current {
            Token::Word(flags) if flags.chars().all(|flag| "ims".contains(flag)) => self.tokens.take_word()?,
            _ => "",
        };
        Ok(quoted(&format!(r"\A(?{flags}:{pattern})\z")))
    }
}
